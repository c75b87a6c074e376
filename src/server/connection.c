#include "server/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/sizes.h"
#include "server/http.h"

enum {
    MAX_CONNECTIONS = 4096,
    MAX_ARRIVING_BYTES = 256 << 20,
    MAX_UNSENT_BYTES = 4 << 20,
    SMALL_REQUEST_BYTES = 64 << 10, // is always taken in, and is how far a busy connection is read ahead
    MIN_BYTES_PER_SECOND = 4 << 10,
    LINGER_SECONDS = 2,
    HTTP_REQUEST_TIMEOUT = 408,
};

typedef enum {
    PHASE_NEW, // evhttp has yet to make its connection
    PHASE_IDLE,
    PHASE_RECEIVING,
    PHASE_ANSWERING,
    PHASE_CLOSING,
} Phase;

struct Connection {
    LIST_ENTRY(Connection) link;
    Connections *all;
    struct bufferevent *socket;
    struct event *timer;
    Phase phase;
    size_t received; // of the request that is arriving
    size_t moved;    // bytes received, or sent while answering, since the timer was set
    size_t opening;  // of a stream, which may echo megabytes of the request before the client can read any
    void (*on_hang_up)(void *user);
    void *user;
};

static void set_timer(Connection *connection, int seconds) {
    connection->moved = 0;
    evtimer_add(connection->timer, &(struct timeval){.tv_sec = seconds});
}

static void set_phase(Connection *connection, Phase phase) {
    connection->all->answering += (phase == PHASE_ANSWERING) - (connection->phase == PHASE_ANSWERING);
    connection->phase = phase;
}

static void set_received(Connection *connection, size_t bytes) {
    connection->all->arriving_bytes += bytes - connection->received;
    connection->received = bytes;
}

static size_t unsent_bytes(const Connection *connection) {
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

static void set_reader(Connection *connection, bufferevent_data_cb on_read) {
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(connection->socket, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(connection->socket, on_read, on_write, on_event, argument);
}

static void discard_input(struct bufferevent *socket, void *argument) {
    (void)argument;
    struct evbuffer *input = bufferevent_get_input(socket);
    evbuffer_drain(input, evbuffer_get_length(input));
}

// evhttp has no request to answer yet, so this goes around it. What the client still sends is read for a moment, as
// closing on it would reset the connection before the refusal was seen.
static void refuse(Connection *connection, const Refusal *refusal) {
    log_line(LOG_INFO, "connection %d: %s", refusal->status, refusal->error.message);
    connection->all->metrics->requests[refusal->status]++;
    if (!unsent_bytes(connection))
        http_send_raw_refusal(bufferevent_getfd(connection->socket), connection->all->dialect, refusal);
    set_reader(connection, discard_input);
    set_phase(connection, PHASE_CLOSING);
    set_timer(connection, LINGER_SECONDS);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user) {
    (void)input;
    Connection *connection = user;
    if (!change->n_added || (connection->phase != PHASE_IDLE && connection->phase != PHASE_RECEIVING))
        return;
    if (connection->phase == PHASE_IDLE) {
        set_phase(connection, PHASE_RECEIVING);
        set_timer(connection, connection->all->timeout);
    }
    connection->moved += change->n_added;
    set_received(connection, connection->received + change->n_added);
    if (connection->all->arriving_bytes > MAX_ARRIVING_BYTES && connection->received > SMALL_REQUEST_BYTES) {
        Refusal refusal = {.status = HTTP_SERVUNAVAIL};
        error_set(&refusal.error, ERROR_LIMIT, "more than %d MiB of requests are arriving at once",
                  MAX_ARRIVING_BYTES >> 20);
        refuse(connection, &refusal);
    }
}

// While answering, the clock runs only when the client has left something unread.
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *user) {
    Connection *connection = user;
    if (connection->phase != PHASE_ANSWERING)
        return;
    connection->moved += change->n_deleted;
    if (!evbuffer_get_length(output))
        evtimer_del(connection->timer);
    else if (!change->orig_size)
        set_timer(connection, connection->all->timeout);
}

static void connection_free(Connection *connection) {
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->socket), on_output, connection);
    set_phase(connection, PHASE_CLOSING);
    set_received(connection, 0);
    connection->all->count--;
    LIST_REMOVE(connection, link);
    bufferevent_decref(connection->socket);
    event_free(connection->timer);
    free(connection);
}

static void on_close(struct evhttp_connection *http_connection, void *user) {
    (void)http_connection;
    Connection *connection = user;
    if (connection->on_hang_up)
        connection->on_hang_up(connection->user);
    connection_free(connection);
}

// evhttp shows a connection only with its first whole request, but it is also the argument of the socket's callbacks.
static void adopt(Connection *connection) {
    void *http_connection;
    bufferevent_getcb(connection->socket, NULL, NULL, NULL, &http_connection);
    if (!http_connection) { // evhttp gave it up
        connection_free(connection);
        return;
    }
    evhttp_connection_set_closecb(http_connection, on_close, connection);
    set_phase(connection, PHASE_IDLE);
    set_timer(connection, connection->all->timeout);
    if (connection->all->count > connection->all->limit) {
        Refusal refusal = {.status = HTTP_SERVUNAVAIL};
        error_set(&refusal.error, ERROR_LIMIT, "the limit of %d connections is reached", connection->all->limit);
        refuse(connection, &refusal);
    }
}

static void on_timer(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Connection *connection = user;
    const int timeout = connection->all->timeout;
    if (connection->phase == PHASE_NEW) {
        adopt(connection);
    } else if (connection->moved >= (size_t)timeout * MIN_BYTES_PER_SECOND) {
        set_timer(connection, timeout);
    } else if (connection->phase == PHASE_RECEIVING) {
        Refusal refusal = {.status = HTTP_REQUEST_TIMEOUT};
        error_set(&refusal.error, ERROR_LIMIT, "the request came at under %d KiB/s for %d s, the limit of --timeout",
                  MIN_BYTES_PER_SECOND >> 10, timeout);
        refuse(connection, &refusal);
    } else {
        if (connection->phase == PHASE_ANSWERING)
            log_line(LOG_INFO, "connection dropped: its reply went unread for %d s, the limit of --timeout", timeout);
        bufferevent_trigger_event(connection->socket, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0); // evhttp closes it
    }
}

static struct bufferevent *on_accept(struct event_base *loop, void *user) {
    Connections *all = user;
    struct bufferevent *socket = bufferevent_socket_new(loop, -1, 0);
    Connection *connection = socket ? malloc(sizeof *connection) : NULL;
    struct event *timer = connection ? evtimer_new(loop, on_timer, connection) : NULL;
    if (!timer) {
        free(connection);
        return socket;
    }
    *connection = (Connection){.all = all, .socket = socket, .timer = timer};
    bufferevent_incref(socket);
    LIST_INSERT_HEAD(&all->open, connection, link);
    all->count++;
    if (evbuffer_add_cb(bufferevent_get_input(socket), on_input, connection) &&
        evbuffer_add_cb(bufferevent_get_output(socket), on_output, connection))
        event_active(timer, EV_TIMEOUT, 0); // runs before the socket is first polled
    else
        connection_free(connection);
    return socket;
}

// A quarter of the descriptors are left for files, and for connections that are being refused.
static int fit_descriptors(void) {
    const rlim_t wanted = DIVIDE_UP(MAX_CONNECTIONS * 4, 3);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return MAX_CONNECTIONS;
    const struct rlimit raised = {MIN(wanted, limit.rlim_max), limit.rlim_max};
    const rlim_t descriptors = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
    const int connections = (int)(descriptors * 3 / 4);
    if (connections < MAX_CONNECTIONS)
        log_line(LOG_INFO, "the limit on open files (ulimit -Hn) leaves room for %d connections", connections);
    return connections;
}

void connections_init(Connections *connections, struct evhttp *http, int timeout, Dialect dialect, Metrics *metrics) {
    *connections =
        (Connections){.limit = fit_descriptors(), .timeout = timeout, .dialect = dialect, .metrics = metrics};
    evhttp_set_bevcb(http, on_accept, connections);
}

void connections_free(Connections *connections) {
    for (Connection *connection = LIST_FIRST(&connections->open), *next; connection; connection = next) {
        next = LIST_NEXT(connection, link);
        connection_free(connection);
    }
}

static void on_reply_sent(struct evhttp_request *request, void *user) {
    (void)request;
    Connection *connection = user;
    bufferevent_setwatermark(connection->socket, EV_READ, 0, 0);
    set_received(connection, evbuffer_get_length(bufferevent_get_input(connection->socket)));
    set_phase(connection, connection->received ? PHASE_RECEIVING : PHASE_IDLE);
    set_timer(connection, connection->all->timeout);
}

Connection *connection_begin_reply(Connections *connections, struct evhttp_request *request) {
    const struct bufferevent *socket = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    Connection *connection = LIST_FIRST(&connections->open);
    while (connection && connection->socket != socket)
        connection = LIST_NEXT(connection, link);
    if (!connection)
        return NULL;
    set_phase(connection, PHASE_ANSWERING);
    set_received(connection, 0);
    connection->opening = 0;
    evtimer_del(connection->timer);
    if (unsent_bytes(connection))
        set_timer(connection, connections->timeout);
    evhttp_request_set_on_complete_cb(request, on_reply_sent, connection);

    // evhttp stops reading until it has something to write, and so would miss a hang-up. Reading goes on without its
    // read callback, which exits the process if a pipelined request arrives now; it restores that by itself.
    set_reader(connection, NULL);
    bufferevent_setwatermark(connection->socket, EV_READ, 0, SMALL_REQUEST_BYTES);
    bufferevent_enable(connection->socket, EV_READ);
    return connection;
}

void connection_watch(Connection *connection, void (*on_hang_up)(void *user), void *user) {
    connection->on_hang_up = on_hang_up;
    connection->user = user;
}

bool connection_keeps_up(Connection *connection) {
    if (!connection->opening)
        connection->opening = unsent_bytes(connection);
    if (connection->phase == PHASE_ANSWERING && unsent_bytes(connection) > connection->opening + MAX_UNSENT_BYTES) {
        log_line(LOG_INFO, "connection dropped: more than %d MiB of its stream is unread", MAX_UNSENT_BYTES >> 20);
        set_phase(connection, PHASE_CLOSING);
        set_timer(connection, 0);
    }
    return connection->phase == PHASE_ANSWERING;
}
