#include "server/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <strings.h>

enum { MAX_READ_AHEAD = 1 << 16 }; // of further requests on a connection whose reply is unfinished

const char *http_path(struct evhttp_request *request) {
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = uri ? evhttp_uri_get_path(uri) : NULL;
    return path ? path : "";
}

void http_watch(struct evhttp_request *request, void (*on_hang_up)(struct evhttp_connection *, void *), void *user) {
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct bufferevent *socket = evhttp_connection_get_bufferevent(connection);
    evhttp_connection_set_closecb(connection, on_hang_up, user);

    // evhttp stops reading until it has something to write, and so would miss a hang-up. Reading goes on without its
    // read callback, which exits the process if a pipelined request arrives now; it restores that by itself.
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(socket, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(socket, NULL, on_write, on_event, argument);
    bufferevent_setwatermark(socket, EV_READ, 0, MAX_READ_AHEAD);
    bufferevent_enable(socket, EV_READ);
}

static void stop_watching(struct evhttp_request *request) {
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (connection) {
        evhttp_connection_set_closecb(connection, NULL, NULL);
        bufferevent_setwatermark(evhttp_connection_get_bufferevent(connection), EV_READ, 0, 0);
    }
}

void http_send_json(struct evhttp_request *request, int status, const Buffer *body) {
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    const size_t length = evhttp_request_get_command(request) == EVHTTP_REQ_HEAD ? 0 : body->length;
    if (body->failed || evbuffer_add(evhttp_request_get_output_buffer(request), buffer_string(body), length) != 0)
        status = HTTP_INTERNAL;
    evhttp_add_header(headers, "Content-Type", "application/json");
    if (status == HTTP_SERVUNAVAIL)
        evhttp_add_header(headers, "Retry-After", "5");
    stop_watching(request);
    evhttp_send_reply(request, status, NULL, NULL);
}

void http_send_refusal(struct evhttp_request *request, const Protocol *protocol, const Refusal *refusal) {
    Buffer body = {0};
    protocol->write_refusal(refusal, false, &body);
    http_send_json(request, refusal_status(refusal), &body);
    buffer_free(&body);
}

void http_begin_stream(struct evhttp_request *request) {
    // HTTP/1.0 has no chunks, so its stream can only end with the connection. HTTP/1.1 keeps it alive unasked.
    struct evkeyvalq *received = evhttp_request_get_input_headers(request);
    const char *connection = evhttp_find_header(received, "Connection");
    if (connection && strcasecmp(connection, "keep-alive") == 0)
        evhttp_remove_header(received, "Connection");

    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", "text/event-stream; charset=utf-8");
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    evhttp_add_header(headers, "X-Accel-Buffering", "no"); // or nginx holds the events back
    evhttp_send_reply_start(request, HTTP_OK, NULL);
}

bool http_send_events(struct evhttp_request *request, const Buffer *events) {
    struct evbuffer *chunk = evbuffer_new();
    const bool ok = chunk && !events->failed && evbuffer_add(chunk, buffer_string(events), events->length) == 0;
    if (ok)
        evhttp_send_reply_chunk(request, chunk);
    if (chunk)
        evbuffer_free(chunk);
    return ok;
}

void http_end_stream(struct evhttp_request *request) {
    stop_watching(request);
    evhttp_send_reply_end(request);
}
