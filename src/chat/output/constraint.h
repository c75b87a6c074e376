// Steers a reply: it closes reasoning that goes on too long or would end with no answer, and holds the answer to its
// grammar.
#pragma once

#include "chat/output/reply_parser.h"
#include "chat/prompt/prompt.h"
#include "runtime/instance.h"
#include "text/grammar/matcher.h"

typedef struct {
    const LoadedModel *model;
    const Request *request;
    ReplyStart start;
    int32_t think_open, think_close; // NO_TOKEN if the markers are spelled
    int reasoning_tokens;            // so far, with its markers
    int budget;                      // for the reasoning
    TokenList closing;               // forced once that is spent
    size_t closed;                   // how many of them have been
    int unanswered;                  // for so many more tokens, a reply that has no answer yet may not end

    // The reader's, before the token that is being chosen.
    ReplyPhase phase;
    size_t marker_length;

    Grammar *grammar; // or NULL, like the next two
    Matcher *matcher;
    uint64_t *mask;     // room for one of its own
    bool has_free_text; // the grammar allows any text in which no call starts
    bool is_suspended;  // that text is in a quote, where calls may be shown as the model likes
} Guide;

// Runs on the preparer's thread. `room` is the most tokens that the reply can have. Free it whatever the result.
// `*blames_field` is set if the error's message starts with the path of a schema's keyword.
bool guide_init(Guide *guide, const LoadedModel *model, const Request *request, const Prompt *prompt, int room,
                bool *blames_field, Error *err);
void guide_free(Guide *guide); // also takes a zeroed one

// For the reader, which must not outlive the guide. Zeroed if there is no grammar.
CallCheck guide_call_check(Guide *guide);

// Before each token.
bool guide_steer(Guide *guide, const ReplyReader *reader, Steering *out, Error *err);

// After the reader has taken it.
void guide_take(Guide *guide, const ReplyReader *reader, const Draw *draw);
