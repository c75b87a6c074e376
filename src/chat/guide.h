// Steers a reply: it closes reasoning that goes on too long or would end with no answer, and holds the answer to its
// grammar.
#pragma once

#include "chat/prompt.h"
#include "chat/reply_reader.h"
#include "text/grammar/matcher.h"

typedef struct {
    const LoadedModel *model;
    const Request *request;
    ReplyPhase phase; // the reader's own does not move where reasoning is left in the answer
    int32_t think_open, think_close;
    int reasoning_tokens; // so far, with its markers
    int budget;           // for the reasoning
    TokenList closing;    // forced once that is spent
    size_t closed;        // how many of them have been
    int unanswered;       // for so many more tokens, a reply that has no answer yet may not end
    Grammar *grammar;     // or NULL, like the next
    Matcher *matcher;
    uint64_t *mask; // room for one of its own
    int32_t banned; // the token that opens a call, where none may be made; or NO_TOKEN
} Guide;

// Runs on the preparer's thread. `room` is the most tokens that the reply can have. Free it whatever the result.
// `*blames_field` is set if the error's message starts with the path of a schema's keyword.
bool guide_init(Guide *guide, const LoadedModel *model, const Request *request, const Prompt *prompt, int room,
                bool *blames_field, Error *err);
void guide_free(Guide *guide); // also takes a zeroed one

// Before each token.
bool guide_steer(Guide *guide, const ReplyReader *reader, Steering *out, Error *err);

// After it.
void guide_take(Guide *guide, int32_t token);
