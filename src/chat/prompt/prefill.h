// Joins the start of a reply that the client wrote to what the template wrote of it, so that there is one think block.
#pragma once

#include "chat/conversation.h"
#include "text/jinja/jinja.h"

// Where the model goes on.
typedef struct {
    bool is_reasoning; // inside an open think block
    bool is_resumed;   // which already has words, or which the client opened
    bool is_answering; // past any chance to open one
    Slice answer;      // so far, borrowed from the message
} Prefill;

// `message` is NULL if the reply has not begun. Its reasoning is shown beside an answer only if the template has a
// think block, or the model `can_reason`.
Prefill prefill_append(const Message *message, bool can_reason, JinjaOutput *rendered);
