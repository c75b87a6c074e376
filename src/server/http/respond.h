// Replies on evhttp, around its traps. Loop thread only. After a hang-up, a request must still be answered to be freed.
#pragma once

#include <event2/http.h>

#include "base/buffer.h"
#include "server/http/api_error.h"

// Undoes what evhttp misreads. Call it before anything else looks at the request.
void http_mend_request(struct evhttp_request *request);

// Once the reply has been sent: stops evhttp from closing the connection, whatever the headers said.
void http_keep_open(struct evhttp_request *request);

// Without the query string; never NULL.
const char *http_path(struct evhttp_request *request);

// Frees what is unread of the request's body, which a client that never reads its reply would otherwise pin.
void http_drop_body(struct evhttp_request *request);

// Without copying them. False, with `from` as it was, when out of memory.
bool http_move_bytes(Buffer *from, struct evbuffer *to);

#define JSON_TYPE "application/json"

// The senders and http_end_stream finish the reply. http_send may take the bytes out of `body`.
void http_send(struct evhttp_request *request, int status, const char *content_type, Buffer *body);
void http_send_error(struct evhttp_request *request, ErrorWriter *write_error, const ApiError *error);
void http_end_stream(struct evhttp_request *request);

// For a socket with no whole request on it and nothing unsent.
void http_send_raw_error(int descriptor, ErrorWriter *write_error, const ApiError *error);

// Server-sent events, with the status 200.
void http_begin_stream(struct evhttp_request *request);
bool http_send_events(struct evhttp_request *request, const Buffer *events); // false when out of memory
