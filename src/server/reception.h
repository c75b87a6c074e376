// A request's way from its arrival, through the checks, to its route. Loop thread only.
#pragma once

#include "server/lobby.h"
#include "server/service.h"

typedef struct {
    Service *service;
    Lobby lobby;
} Reception;

// It must not move afterwards.
void reception_init(Reception *reception, Service *service);

// For evhttp_set_gencb.
void reception_take(struct evhttp_request *request, void *reception);

// Call it once the model has loaded, or the server is stopping.
void reception_serve_waiting(Reception *reception);
