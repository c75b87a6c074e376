// One request for text, from its body to the end of its reply, in any protocol. Loop thread only.
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <sys/queue.h>

#include "server/connection.h"
#include "server/defaults.h"
#include "server/metrics.h"
#include "server/protocol.h"

// What the exchanges of a server share.
typedef struct {
    struct event_base *loop;
    Session *session;
    const char *model_name;
    const RequestDefaults *defaults;
    LIST_HEAD(, Exchange) exchanges; // running or queued
    int exchange_count;
    size_t body_bytes; // the weight of their bodies
    Metrics metrics;
    bool stopping; // new requests are refused
} Service;

// Takes over `request`, and answers or refuses it, now or later. Never waits.
void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request, Connection *connection);

// Cancels every exchange, and tells its client at once. Each leaves the count when the session has ended it.
void service_cancel_all(Service *service);

// Fills `refusal` if the server is stopping.
bool service_check_open(const Service *service, Refusal *refusal);
