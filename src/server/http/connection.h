// Connections, with the limits that evhttp lacks. It is given only the heads of requests that are whole. Loop thread
// only.
#pragma once

#include <event2/http.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/sizes.h"
#include "server/core/metrics.h"
#include "server/http/access_control.h"
#include "server/http/framing.h"

// How the memory that the plan has for requests is shared out.

typedef struct {
    size_t body;     // of one request. It takes up to eleven times as much while it is prepared.
    size_t arriving; // all the requests that are not yet whole; strangers get a quarter as much again
    size_t held;     // all those that are, parsed, with their grammars, and their replies until clients have taken them
    size_t matchers; // of all that are running
} RequestLimits;

// In 32nds: 11 to prepare one body, 4 for clients' arriving requests and 1 for strangers', 12 held and 4 for matchers.
static inline RequestLimits request_limits(size_t planned) {
    return (RequestLimits){MIN(MAX_BODY_BYTES, planned / 32), planned / 8, planned / 8 * 3, planned / 8};
}

typedef struct Connection Connection;

typedef struct {
    const Access *access;
    const Site *site;
    const RequestLimits *limits;
    int timeout;              // seconds
    ErrorWriter *write_error; // for a connection with no whole request, and so no route
    Metrics *metrics;

    LIST_HEAD(, Connection) open; // the newest first
    int count, limit;
    int answering; // have a request whose reply is not yet all in the socket

    // Of requests that are not yet whole, by whether they have passed the checks of access, so that strangers take no
    // room from clients.
    size_t arriving_bytes[2];
    size_t unsent_bytes; // of replies to requests that have passed the checks of access
} Connections;

// Follows every connection that `http` accepts, and raises the process's limit on descriptors to fit them. The members
// from `access` to `metrics` must be set.
void connections_init(Connections *connections, struct evhttp *http);

// After evhttp_free.
void connections_free(Connections *connections);

// Call it as each request arrives, to give it its body. No clock then runs until there is something to send. NULL if
// memory has run out.
Connection *connection_begin_reply(Connections *connections, struct evhttp_request *request);

// Fills `error` if the request was cut off at its head, as too large or malformed.
bool connection_check_body(const Connection *connection, ApiError *error);

// Calls `on_hang_up`, after which the connection is gone, if the client leaves or is dropped. NULL stops watching, and
// must come before the end of the reply.
void connection_watch(Connection *connection, void (*on_hang_up)(void *user), void *user);

// After each event of a stream: drops the client, on a later turn of the loop, if too much is waiting for it besides
// the first event. Says whether it stays.
bool connection_keeps_up(Connection *connection);
