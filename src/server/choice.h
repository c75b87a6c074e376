// The reply to one of a query's prompts, as far as it has come.
#pragma once

#include "server/scores.h"

typedef struct {
    size_t index; // of the prompt
    bool is_last; // known at its end
    const JobProgress *progress;
    int prompt_tokens, drawn_tokens;
    bool has_newline;

    // Of the whole reply, or in a stream since the last event that was written.
    Buffer reasoning, text;
    TokenList tokens; // if the protocol streams draws
    Scores scores;
} Choice;

// Keeps what any event but EVENT_END brings. False when out of memory.
bool choice_add(Choice *choice, const Event *event);

// Forgets what has been written.
void choice_drop_sent(Choice *choice);
void choice_free(Choice *choice);
