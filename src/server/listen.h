// The listening sockets.
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include "base/error.h"

// Binds 127.0.0.1, and ::1 where the machine has it, to one port; `http` owns the sockets. A `*port` of 0 becomes a
// free one.
bool listen_on_loopback(struct event_base *loop, struct evhttp *http, int *port, Error *err);
