// The listening sockets.
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include "base/error.h"

typedef struct {
    char url[128]; // of the first address
    int port;
    bool on_loopback; // every address is one that only this machine reaches
} Listening;

// Binds every address of `host` that the machine has to one port, or to a free one for 0; `http` owns the sockets.
// NULL stands for both loopback addresses, and "::" for every address of both families.
bool listen_on(struct event_base *loop, struct evhttp *http, const char *host, int port, Listening *out, Error *err);
