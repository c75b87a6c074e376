// One request for text, from its body to the end of its reply, in any protocol. Loop thread only.
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <sys/queue.h>

#include "server/defaults.h"
#include "server/protocol.h"

enum { MAX_BODY_BYTES = 32 << 20, MAX_EXCHANGES = 256 };

// What the exchanges of a server share.
typedef struct {
    struct event_base *loop;
    Session *session;
    const char *model_name;
    const RequestDefaults *defaults;
    LIST_HEAD(, Exchange) exchanges; // running or queued
    int exchange_count;
    bool stopping;
} Service;

// Takes over `request`, and answers or refuses it, now or later. Never waits.
void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request);

// Cancels every exchange and refuses new ones. Each leaves the count once the loop has seen its end.
void service_stop(Service *service);
