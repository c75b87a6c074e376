// What the requests of a server share. Loop thread only.
#pragma once

#include <event2/event.h>
#include <sys/queue.h>
#include <time.h>

#include "server/core/metrics.h"
#include "server/http/connection.h"
#include "server/server.h"

enum { MAX_HELD_REQUESTS = 1024 };

typedef struct Service {
    struct event_base *loop;
    const ServerOptions *options;
    int port;
    Site site;
    RequestLimits limits; // the greatest, until the model has loaded
    Connections connections;

    // These four are zero while the model loads.
    Instance *instance;
    const char *model_name;
    const RequestDefaults *defaults;
    time_t started;

    LIST_HEAD(, Exchange) exchanges; // running or queued
    int exchange_count;
    int64_t admitted;
    size_t body_bytes, reply_bytes; // the weight of their bodies, and of the replies that are being gathered
    Metrics metrics;
    uint64_t last_dropped; // a hash of the last line in the log about what a request had dropped
    bool stopping;         // new requests are refused
    Error failure;         // why it stops, unless it was asked to
} Service;

// Fills `error` if the server is stopping.
static inline bool service_check_open(const Service *service, ApiError *error) {
    if (!service->stopping)
        return true;
    error->status = HTTP_SERVUNAVAIL;
    return FAIL(&error->cause, ERROR_LIMIT, "the server is shutting down%s%s", service->failure.code ? ": " : "",
                service->failure.message);
}

// What is left of the limit on what is held.
static inline size_t service_room(const Service *service) {
    const size_t held = service->body_bytes + service->reply_bytes + service->connections.unsent_bytes;
    return service->limits.held - MIN(held, service->limits.held);
}

static inline const char *service_model_path(const Service *service) {
    return service->options->model_path ?: service->model_name;
}
