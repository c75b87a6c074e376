#include "server/http/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/units.h"
#include "server/http/framing.h"
#include "server/http/respond.h"

enum {
    MAX_CONNECTIONS = 4096,
    MAX_UNSENT_BYTES = 4 << 20,
    SMALL_UNSENT_BYTES = 16 << 10, // may wait however full the server is
    MAX_DISCARDED_BYTES = 128 << 20,
    MIN_BYTES_PER_SECOND = 4 << 10,
    LINGER_SECONDS = 2,
    HTTP_REQUEST_TIMEOUT = 408,
};

typedef enum {
    PHASE_NEW, // evhttp has yet to make its connection
    PHASE_IDLE,
    PHASE_RECEIVING,
    PHASE_HANDING_OVER, // evhttp has yet to read the head
    PHASE_ANSWERING,
    PHASE_LINGERING,
    PHASE_CLOSING,
} Phase;

struct Connection {
    LIST_ENTRY(Connection) link;
    Connections *all;
    struct bufferevent *socket;
    struct event *timer;
    Phase phase;
    Frame frame;
    ApiError *fault;            // for which the frame's body is missing, or NULL
    Buffer head;                // while it is handed over
    struct evbuffer *unread;    // what has come after the frame
    bool is_admitted;           // its latest head has passed the checks of access
    bool was_admitted;          // any has
    bool is_last;               // its request is the last to be answered, and all input is discarded
    bool moves_input;           // so that on_input does not hear of its own work
    size_t arriving[2], unsent; // its parts of the totals
    size_t discarded;
    size_t moved;   // bytes received, or sent while answering, since the timer was set
    size_t opening; // of a stream, which may echo megabytes of the request before the client can read any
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

static void set_part(size_t *total, size_t *part, size_t bytes) {
    *total += bytes - *part;
    *part = bytes;
}

// Counts the connection's unread input. A small request always has room, so that large ones cannot shut out the rest.
static bool count_arriving(Connection *connection) {
    Connections *all = connection->all;
    const size_t bytes = frame_weight(&connection->frame) + evbuffer_get_length(connection->unread);
    for (int admitted = 0; admitted < 2; admitted++)
        set_part(&all->arriving_bytes[admitted], &connection->arriving[admitted],
                 admitted == connection->is_admitted ? bytes : 0);
    const size_t limit = all->limits->arriving / (connection->is_admitted ? 1 : 4);
    return all->arriving_bytes[connection->is_admitted] <= limit || bytes <= all->limits->arriving / MAX_CONNECTIONS;
}

static size_t unsent_bytes(const Connection *connection) {
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

static void stop_receiving(Connection *connection) {
    connection->is_last = true;
    evbuffer_drain(connection->unread, SIZE_MAX);
}

// What the client still sends is read for a while, as closing on it would reset the connection before the last reply
// was seen.
static void linger(Connection *connection) {
    shutdown(bufferevent_getfd(connection->socket), SHUT_WR);
    stop_receiving(connection);
    frame_free(&connection->frame);
    count_arriving(connection);
    set_phase(connection, PHASE_LINGERING);
    set_timer(connection, LINGER_SECONDS);
}

static void close_soon(Connection *connection) {
    stop_receiving(connection);
    set_phase(connection, PHASE_CLOSING);
    set_timer(connection, 0);
}

// evhttp has no request to answer, so this goes around it.
static void refuse(Connection *connection, const ApiError *error) {
    log_line(LOG_INFO, "connection %d: %s", api_error_status(error), error->cause.message);
    connection->all->metrics->requests[api_error_status(error)]++;
    if (!unsent_bytes(connection))
        http_send_raw_error(bufferevent_getfd(connection->socket), connection->all->write_error, error);
    linger(connection);
}

static void refuse_for_memory(Connection *connection) {
    ApiError error = {0};
    error_out_of_memory(&error.cause);
    refuse(connection, &error);
}

// Leaves the head alone in the socket's input, where evhttp looks. Only the socket may otherwise add to that.
static void offer_head(Connection *connection) {
    struct evbuffer *input = bufferevent_get_input(connection->socket);
    connection->moves_input = true;
    evbuffer_unfreeze(input, 0);
    const bool ok =
        !connection->head.failed && evbuffer_add(input, connection->head.data, connection->head.length) == 0;
    evbuffer_freeze(input, 0);
    connection->moves_input = false;
    if (!ok)
        refuse_for_memory(connection);
}

static void hand_over(Connection *connection) {
    frame_write_head(&connection->frame, &connection->head);
    set_phase(connection, PHASE_HANDING_OVER);
    offer_head(connection);
}

// A request that has a head is refused like any other, after the checks of access and in its route's own shape.
static void cut_off(Connection *connection, const ApiError *error) {
    buffer_free(&connection->frame.body);
    connection->fault = frame_has_head(&connection->frame) ? malloc(sizeof *error) : NULL;
    if (!connection->fault) {
        refuse(connection, error);
        return;
    }
    *connection->fault = *error;
    stop_receiving(connection);
    hand_over(connection);
}

static void take_framed(Connection *connection, Framed framed, const ApiError *error) {
    static const char GO_ON[] = "HTTP/1.1 100 Continue\r\n\r\n";
    const Connections *all = connection->all;
    Frame *frame = &connection->frame;
    if (framed == FRAMED_HEAD || framed == FRAMED_REQUEST)
        connection->was_admitted |= connection->is_admitted = access_admits(all->access, all->site, &frame->headers);
    if (framed == FRAMED_FAULT) {
        cut_off(connection, error);
    } else if (framed == FRAMED_REQUEST) {
        hand_over(connection);
    } else if (framed == FRAMED_HEAD && !connection->is_admitted) { // no route that is open to it reads a body
        stop_receiving(connection);
        hand_over(connection);
    } else if (framed == FRAMED_HEAD && frame_expects_continue(frame) &&
               send(bufferevent_getfd(connection->socket), GO_ON, strlen(GO_ON), MSG_DONTWAIT | MSG_NOSIGNAL) !=
                   (ssize_t)strlen(GO_ON)) {
        close_soon(connection);
    }
}

static void read_request(Connection *connection) {
    struct evbuffer *unread = connection->unread;
    ApiError error = {0};
    if (connection->phase == PHASE_IDLE && evbuffer_get_length(unread)) {
        set_phase(connection, PHASE_RECEIVING);
        set_timer(connection, connection->all->timeout);
    }
    for (struct evbuffer_iovec first; connection->phase == PHASE_RECEIVING && evbuffer_get_length(unread);) {
        evbuffer_peek(unread, -1, NULL, &first, 1);
        Slice bytes = {first.iov_base, first.iov_len};
        const Framed framed = frame_take(&connection->frame, &bytes, connection->all->limits->body, &error);
        evbuffer_drain(unread, first.iov_len - bytes.length);
        take_framed(connection, framed, &error);
    }
    if (!count_arriving(connection) && connection->phase == PHASE_RECEIVING) {
        error.status = HTTP_SERVUNAVAIL;
        error_set(&error.cause, ERROR_LIMIT, "more than %zu MiB of requests are arriving at once",
                  connection->all->limits->arriving >> 20);
        cut_off(connection, &error);
        count_arriving(connection);
    }
}

// Reading never pauses, since a hang-up comes behind all that the client has sent. If it has sent more than can be
// kept, the connection ends after the reply, which tells it to send the rest again.
static void read_ahead(Connection *connection) {
    const size_t most = MAX_HEAD_BYTES + (connection->is_admitted ? connection->all->limits->body : 0);
    if (evbuffer_get_length(connection->unread) > most || !count_arriving(connection)) {
        stop_receiving(connection);
        count_arriving(connection);
    }
}

// By copying, since each read has a block of its own, however few bytes it brings.
static bool keep_input(Connection *connection, struct evbuffer *input) {
    const size_t length = evbuffer_get_length(input);
    const void *bytes = evbuffer_pullup(input, -1);
    return bytes && evbuffer_add(connection->unread, bytes, length) == 0;
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user) {
    Connection *connection = user;
    if (!change->n_added || connection->moves_input)
        return;
    const size_t added = change->n_added;
    evbuffer_drain(input, change->orig_size); // a head that is being handed over
    const bool lost = !connection->is_last && !keep_input(connection, input);
    evbuffer_drain(input, SIZE_MAX);
    if (connection->phase == PHASE_HANDING_OVER)
        offer_head(connection);
    if (connection->phase == PHASE_HANDING_OVER || connection->phase == PHASE_ANSWERING) {
        if (lost)
            stop_receiving(connection);
        read_ahead(connection);
    } else if (connection->phase == PHASE_LINGERING) {
        connection->moved += added;
        connection->discarded += added;
        if (connection->discarded > MAX_DISCARDED_BYTES)
            close_soon(connection);
    } else if (lost) {
        refuse_for_memory(connection);
    } else if (connection->phase != PHASE_CLOSING) {
        read_request(connection);
        connection->moved += added;
    }
}

// While answering, the clock runs only when the client has left something unread.
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *user) {
    Connection *connection = user;
    set_part(&connection->all->unsent_bytes, &connection->unsent,
             connection->is_admitted ? evbuffer_get_length(output) : 0);
    if (connection->phase != PHASE_ANSWERING)
        return;
    connection->moved += change->n_deleted;
    if (!evbuffer_get_length(output))
        evtimer_del(connection->timer);
    else if (!change->orig_size)
        set_timer(connection, connection->all->timeout);
}

static void connection_free(Connection *connection) {
    Connections *all = connection->all;
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->socket), on_output, connection);
    set_phase(connection, PHASE_CLOSING);
    stop_receiving(connection);
    frame_free(&connection->frame);
    count_arriving(connection);
    all->unsent_bytes -= connection->unsent;
    all->count--;
    LIST_REMOVE(connection, link);
    bufferevent_decref(connection->socket);
    event_free(connection->timer);
    evbuffer_free(connection->unread);
    buffer_free(&connection->head);
    free(connection->fault);
    free(connection);
}

static void on_close(struct evhttp_connection *http_connection, void *user) {
    (void)http_connection;
    Connection *connection = user;
    if (connection->on_hang_up)
        connection->on_hang_up(connection->user);
    connection_free(connection);
}

// Where a key is needed, connections that have never shown one must not use up the limit.
static bool drop_oldest_stranger(const Connection *newcomer) {
    Connection *oldest = NULL;
    for (Connection *other = LIST_NEXT(newcomer, link); other; other = LIST_NEXT(other, link))
        if (!other->was_admitted && other->phase != PHASE_NEW && other->phase != PHASE_CLOSING)
            oldest = other;
    if (oldest)
        close_soon(oldest);
    return oldest;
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
    if (connection->all->count > connection->all->limit &&
        !(connection->all->access->keys.count && drop_oldest_stranger(connection))) {
        ApiError error = {.status = HTTP_SERVUNAVAIL};
        error_set(&error.cause, ERROR_LIMIT, "the limit of %d connections is reached", connection->all->limit);
        refuse(connection, &error);
    }
}

static void on_timer(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Connection *connection = user;
    const int timeout = connection->phase == PHASE_LINGERING ? LINGER_SECONDS : connection->all->timeout;
    if (connection->phase == PHASE_NEW) {
        adopt(connection);
    } else if (connection->phase != PHASE_CLOSING && connection->moved >= (size_t)timeout * MIN_BYTES_PER_SECOND) {
        set_timer(connection, timeout);
    } else if (connection->phase == PHASE_RECEIVING) {
        ApiError error = {.status = HTTP_REQUEST_TIMEOUT};
        error_set(&error.cause, ERROR_LIMIT, "the request came at under %d KiB/s for %d s, the limit of --timeout",
                  MIN_BYTES_PER_SECOND >> 10, timeout);
        refuse(connection, &error);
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
    struct evbuffer *unread = timer ? evbuffer_new() : NULL;
    if (!unread) {
        if (timer)
            event_free(timer);
        free(connection);
        return socket;
    }
    *connection = (Connection){.all = all, .socket = socket, .timer = timer, .unread = unread};
    frame_init(&connection->frame);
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

void connections_init(Connections *connections, struct evhttp *http) {
    connections->limit = fit_descriptors();
    evhttp_set_max_headers_size(http, (ev_ssize_t)2 * MAX_HEAD_BYTES);
    evhttp_set_max_body_size(http, MAX_BODY_BYTES); // for a connection that there was no memory to follow
    evhttp_set_bevcb(http, on_accept, connections);
}

void connections_free(Connections *connections) {
    for (Connection *connection = LIST_FIRST(&connections->open), *next; connection; connection = next) {
        next = LIST_NEXT(connection, link);
        connection_free(connection);
    }
}

static void on_reply_sent(struct evhttp_request *request, void *user) {
    Connection *connection = user;
    if (connection->phase == PHASE_CLOSING)
        return;
    if (connection->is_last) {
        http_keep_open(request);
        linger(connection);
        return;
    }
    set_phase(connection, PHASE_IDLE);
    set_timer(connection, connection->all->timeout);
    read_request(connection);
}

// evhttp's read callback exits the process if it is called during a reply. It restores that by itself.
static void keep_reading(Connection *connection) {
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(connection->socket, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(connection->socket, NULL, on_write, on_event, argument);
    bufferevent_enable(connection->socket, EV_READ);
}

Connection *connection_begin_reply(Connections *connections, struct evhttp_request *request) {
    const struct bufferevent *socket = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    Connection *connection = LIST_FIRST(&connections->open);
    while (connection && connection->socket != socket)
        connection = LIST_NEXT(connection, link);
    if (!connection)
        return NULL;
    const bool has_body = http_move_bytes(&connection->frame.body, evhttp_request_get_input_buffer(request));
    frame_free(&connection->frame);
    buffer_free(&connection->head);
    count_arriving(connection);
    set_phase(connection, PHASE_ANSWERING);
    connection->opening = 0;
    evtimer_del(connection->timer);
    if (connection->is_last)
        evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    evhttp_request_set_on_complete_cb(request, on_reply_sent, connection);
    keep_reading(connection);
    return has_body ? connection : NULL;
}

bool connection_check_body(const Connection *connection, ApiError *error) {
    if (connection->fault)
        *error = *connection->fault;
    return !connection->fault;
}

void connection_watch(Connection *connection, void (*on_hang_up)(void *user), void *user) {
    connection->on_hang_up = on_hang_up;
    connection->user = user;
}

bool connection_keeps_up(Connection *connection) {
    if (!connection->opening)
        connection->opening = unsent_bytes(connection);
    const Connections *all = connection->all;
    const size_t most = all->unsent_bytes > all->limits->held ? SMALL_UNSENT_BYTES : MAX_UNSENT_BYTES;
    if (connection->phase == PHASE_ANSWERING && unsent_bytes(connection) > connection->opening + most) {
        log_line(LOG_INFO, "connection dropped: more than %s of its stream is unread", size_text(most).text);
        close_soon(connection);
    }
    return connection->phase == PHASE_ANSWERING;
}
