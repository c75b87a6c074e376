// A caller's request, checked and copied, so that the instance can borrow it for as long as it likes.
#pragma once

#include "heron.h"
#include "runtime/embeddings.h"
#include "runtime/instance.h"

// It points into itself, so it must not move.
typedef struct {
    Request request; // all but its callback
    Conversation conversation;
    Buffer prompt, stop_tokens, stop_text;
    PromptPart prompt_part;
    Schema schema;
    Slice stops[MAX_STOP_STRINGS];
    Buffer input_parts; // of PromptPart, for embeddings; their text is in `prompt`
} OwnedRequest;

// `out` starts zeroed. Free it whatever the result.
bool request_copy(OwnedRequest *out, const heron_request *given, const Instance *instance, Error *err);
bool request_copy_inputs(OwnedRequest *out, const heron_embed_request *given, const Instance *instance, Error *err);
void request_free(OwnedRequest *owned);
