// The threads that take requests as far as the engine. Requests are started in order of arrival, and while each is
// quick, one after another. A slow one is overtaken.
#pragma once

#include "runtime/reply.h"

typedef struct Preparers Preparers;

Preparers *preparers_start(Error *err);

// Ends what is waiting as cancelled, and waits for the rest to be prepared.
void preparers_stop(Preparers *preparers);

// Queues the reply for reply_start. `weight` is its request's. False when out of memory.
bool preparers_add(Preparers *preparers, Reply *reply, size_t weight);
