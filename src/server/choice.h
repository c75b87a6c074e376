// The reply to one of a query's prompts, as far as it has come.
#pragma once

#include "server/parts.h"
#include "server/scores.h"

typedef struct {
    size_t index;          // among the query's
    bool is_last, was_cut; // known at its end; the second means that the model had more to say
    const JobProgress *progress;
    int prompt_tokens, drawn_tokens;
    bool has_newline;
    Parts parts;

    // Of the whole reply, or in a stream since the last event that was written.
    Buffer reasoning, text;
    TokenList tokens; // if the protocol streams draws
    Scores scores;
} Choice;

// Keeps what any event but EVENT_END brings. False when out of memory.
bool choice_add(Choice *choice, const Event *event, const Toolset *tools);

// Forgets what has been written.
void choice_drop_sent(Choice *choice);
void choice_free(Choice *choice);
