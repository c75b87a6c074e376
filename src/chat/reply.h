// One request's way through a session: to tokens on the preparer's thread, and back to events on the engine's.
#pragma once

#include "chat/prompt.h"
#include "chat/session.h"

typedef struct {
    Tokenizer *tokenizer;
    ChatTemplate *template;
    uint64_t *endless; // a bit for each token that does not end a reply
    Engine *engine;
} LoadedModel;

// Copies the request. The model must outlive the reply's EVENT_END. NULL when out of memory.
Reply *reply_new(const LoadedModel *model, const Request *request);

// Renders and tokenises the prompt and queues it on the engine, or else ends the reply. Either way the reply's owner
// may have freed it by the time this returns.
void reply_start(Reply *reply);
