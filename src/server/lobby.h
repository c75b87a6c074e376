// The requests that wait, unread, for the model to load. Loop thread only.
#pragma once

#include "server/connection.h"
#include "server/refusal.h"

typedef struct {
    STAILQ_HEAD(Guests, Guest) guests;
    int count;
    size_t body_bytes;
} Lobby;

void lobby_init(Lobby *lobby);

// Takes over `request`, unless there are too many, or their bodies would take more than `room`.
bool lobby_enter(Lobby *lobby, size_t room, struct evhttp_request *request, Connection *connection, Refusal *refusal);

// Hands over, in order of arrival, each request whose client is still there.
void lobby_empty(Lobby *lobby, void (*answer)(void *user, struct evhttp_request *request, Connection *connection),
                 void *user);
