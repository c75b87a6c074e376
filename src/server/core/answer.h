// What has been gathered of the answer to a query, for its protocol to write out.
#pragma once

#include <time.h>

#include "runtime/instance.h"
#include "server/core/query.h"
#include "server/core/reply_parts.h"

// The log-probabilities of a reply's tokens, kept until they are sent.
// Zeroed, it is empty and ready.
typedef struct {
    ScoredToken *tokens; // [count][width]: the one that was chosen, then the likeliest
    size_t count, capacity;
    int width;
    size_t characters_before; // in the raw prompt, and in the tokens that have been dropped
} Logprobs;

static inline const ScoredToken *logprobs_row(const Logprobs *logprobs, size_t index) {
    return logprobs->tokens + index * logprobs->width;
}

// How many characters start in these bytes of UTF-8.
size_t count_characters(Slice bytes);

// The reply to one of a query's prompts, as far as it has come.
typedef struct {
    size_t index; // among the query's
    bool is_last; // of the query's choices; known at its end
    bool was_cut; // it ended while the model had more to say
    const JobProgress *progress;
    int prompt_tokens, drawn_tokens;
    bool has_newline;
    Parts parts;

    // Of the whole reply, or in a stream since the last event that was written.
    Buffer reasoning, text;
    TokenList tokens; // if the protocol streams draws
    Logprobs logprobs;
} Choice;

// Keeps what any event but EVENT_END brings. False when out of memory.
bool choice_add(Choice *choice, const Event *event, const Toolset *tools);

// Forgets what has been written.
void choice_drop_sent(Choice *choice);
void choice_free(Choice *choice);

typedef struct {
    const Query *query;
    const Instance *instance;
    const char *model_name;
    int64_t number; // counts the server's requests
    Slice id;
    time_t created;
    Choice choice;
    JobResult total; // the figures of the choices that have ended, added up
    int reasoning_tokens;
    char nonce[33]; // random digits, so that no id comes again after a restart
    Owner owner;
    size_t max_bytes;       // of a reply that is not streamed
    int events, heartbeats; // for a protocol that counts them
} Answer;

static inline const Part *answer_part(const Answer *answer, size_t index) {
    return &answer->choice.parts.items[index];
}

// Marks the choice as ended, and adds its figures to the total. No other follows it if the request `was_ended`.
void answer_end_choice(Answer *answer, const Event *end, bool was_ended);

// The dialect's error object as a line of data.
void answer_write_failure(Answer *answer, const ApiError *error, Buffer *out);

// A JSON string that names one of the choice's parts.
void answer_write_id(const Answer *answer, const char *prefix, size_t part, Buffer *out);
