// One request's way through an instance: to tokens on the preparer's thread, and back to events on the engine's.
#pragma once

#include "chat/prompt/prompt.h"
#include "runtime/instance.h"

// Copies the request. The model must outlive the reply's EVENT_END. NULL when out of memory.
Reply *reply_new(const LoadedModel *model, const Request *request);

// Renders and tokenises the prompt and queues it on the engine, or else ends the reply, as after an task. Either way
// the reply's owner may have freed it by the time this returns.
void reply_start(Reply *reply);
