#include "server/http/respond.h"

#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#define RETRY_SECONDS "5"

const char *http_path(struct evhttp_request *request) {
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = uri ? evhttp_uri_get_path(uri) : NULL;
    return path ? path : "";
}

// evhttp takes "//v1/models", which comes of a base address that ends in a slash, for the host v1 and the path /models.
void http_mend_request(struct evhttp_request *request) {
    const char *target = evhttp_request_get_uri(request);
    const size_t slashes = strspn(target, "/");
    struct evhttp_uri *meant =
        slashes > 1 ? evhttp_uri_parse_with_flags(target + slashes - 1, EVHTTP_URI_NONCONFORMANT) : NULL;
    if (!meant)
        return;
    evhttp_uri_set_path((struct evhttp_uri *)evhttp_request_get_evhttp_uri(request), evhttp_uri_get_path(meant));
    evhttp_uri_free(meant);
}

void http_keep_open(struct evhttp_request *request) {
    struct evkeyvalq *received = evhttp_request_get_input_headers(request);
    while (evhttp_remove_header(evhttp_request_get_output_headers(request), "Connection") == 0 ||
           evhttp_remove_header(received, "Connection") == 0) {
    }
    evhttp_add_header(received, "Connection", "keep-alive"); // for HTTP/1.0
}

void http_drop_body(struct evhttp_request *request) {
    struct evbuffer *unread = evhttp_request_get_input_buffer(request);
    evbuffer_drain(unread, evbuffer_get_length(unread));
}

static void free_bytes(const void *data, size_t length, void *user) {
    (void)length, (void)user;
    free((void *)data);
}

bool http_move_bytes(Buffer *from, struct evbuffer *to) {
    if (!from->length)
        return true;
    if (evbuffer_add_reference(to, from->data, from->length, free_bytes, NULL) != 0)
        return false;
    *from = (Buffer){0};
    return true;
}

void http_send(struct evhttp_request *request, int status, const char *content_type, Buffer *body) {
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    const bool is_head = evhttp_request_get_command(request) == EVHTTP_REQ_HEAD;
    const size_t size = body->length;
    char length[24] = "0"; // evhttp gives none for HEAD, nor for CONNECT, whose refusal would then have no end
    if (body->failed || !(is_head || http_move_bytes(body, evhttp_request_get_output_buffer(request))))
        status = HTTP_INTERNAL;
    else
        snprintf(length, sizeof length, "%zu", size);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "Content-Type", content_type);
    if (status == HTTP_SERVUNAVAIL)
        evhttp_add_header(headers, "Retry-After", RETRY_SECONDS);
    http_drop_body(request);
    evhttp_send_reply(request, status, NULL, NULL);
}

void http_send_error(struct evhttp_request *request, ErrorWriter *write_error, const ApiError *error) {
    Buffer body = {0};
    write_error(error, &body);
    http_send(request, api_error_status(error), JSON_TYPE, &body);
    buffer_free(&body);
}

void http_send_raw_error(int descriptor, ErrorWriter *write_error, const ApiError *error) {
    const int status = api_error_status(error);
    Buffer body = {0}, reply = {0};
    write_error(error, &body);
    buffer_printf(&reply, "HTTP/1.1 %d Refused\r\nContent-Type: " JSON_TYPE "\r\nContent-Length: %zu\r\n", status,
                  body.length);
    if (status == HTTP_SERVUNAVAIL)
        buffer_append_string(&reply, "Retry-After: " RETRY_SECONDS "\r\n");
    buffer_printf(&reply, "Connection: close\r\n\r\n%s", buffer_string(&body));
    if (!body.failed && !reply.failed)
        send(descriptor, reply.data, reply.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    buffer_free(&body);
    buffer_free(&reply);
}

void http_begin_stream(struct evhttp_request *request) {
    // HTTP/1.0 has no chunks, so its stream can only end with the connection. HTTP/1.1 keeps it alive unasked.
    struct evkeyvalq *received = evhttp_request_get_input_headers(request);
    const char *connection = evhttp_find_header(received, "Connection");
    if (connection && strncasecmp(connection, "keep-alive", strlen("keep-alive")) == 0) // as evhttp reads it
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
    evhttp_send_reply_end(request);
}
