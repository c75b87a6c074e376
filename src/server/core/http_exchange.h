// One request for the instance, from its body to the end of its reply, in any protocol. Loop thread only.
#pragma once

#include "server/core/protocol.h"
#include "server/core/service.h"

// Takes over `request`, and answers or refuses it, now or later. Never waits.
void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request, Connection *connection);

// Cancels every exchange, and tells its client at once. Each leaves the count when the instance has ended it.
void exchanges_cancel_all(Service *service);

// Ends early each of the owner's replies with this id, keeping what it has so far. Returns how many there were.
int exchanges_abort(Service *service, const Owner *owner, Slice id);

// Puts each answer that the engine is working on at the index of its slot.
void exchanges_find_running(const Service *service, const Answer *slots[MAX_PARALLEL]);
