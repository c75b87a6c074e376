// The limits on connections and slow clients, which evhttp lacks. Loop thread only.
#pragma once

#include <event2/http.h>
#include <sys/queue.h>

#include "server/dialect.h"
#include "server/metrics.h"

typedef struct Connection Connection;

typedef struct {
    LIST_HEAD(, Connection) open;
    int count, limit;
    int answering;         // have a request whose reply is not yet all in the socket
    size_t arriving_bytes; // of requests that are not yet whole
    int timeout;           // seconds
    Dialect dialect;
    Metrics *metrics;
} Connections;

// Follows every connection that `http` accepts, and raises the process's limit on descriptors to fit them.
void connections_init(Connections *connections, struct evhttp *http, int timeout, Dialect dialect, Metrics *metrics);

// After evhttp_free.
void connections_free(Connections *connections);

// Call it as each request arrives. No clock then runs until there is something to send. NULL if memory ran out when
// the connection was accepted.
Connection *connection_begin_reply(Connections *connections, struct evhttp_request *request);

// Calls `on_hang_up`, after which the connection is gone, if the client leaves or is dropped. NULL stops watching, and
// must come before the end of the reply.
void connection_watch(Connection *connection, void (*on_hang_up)(void *user), void *user);

// After each event of a stream: drops the client, on a later turn of the loop, if too much is waiting for it besides
// the first event. Says whether it stays.
bool connection_keeps_up(Connection *connection);
