// A request's way from its arrival, through the checks, to its route. Loop thread only.
#pragma once

#include "server/core/service.h"

// The requests that wait, unread, for the model to load.
typedef struct {
    STAILQ_HEAD(, PendingRequest) requests;
    int count;
    size_t body_bytes;
} PendingQueue;

typedef struct {
    Service *service;
    PendingQueue pending;
} Router;

// The router must not move afterwards.
void router_init(Router *router, Service *service);

// For evhttp_set_gencb.
void router_take(struct evhttp_request *request, void *router);

// Serves the pending requests in order of arrival, once the model has loaded or the server is stopping.
void router_serve_pending(Router *router);
