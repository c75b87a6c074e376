// Replies on evhttp, around its traps. Loop thread only. After a hang-up, a request must still be answered to be freed.
#pragma once

#include <event2/http.h>

#include "base/buffer.h"
#include "server/protocol.h"

// Without the query string; never NULL.
const char *http_path(struct evhttp_request *request);

// Calls `on_hang_up` if the client leaves before the reply is finished.
void http_watch(struct evhttp_request *request, void (*on_hang_up)(struct evhttp_connection *, void *), void *user);

// Each of these finishes the reply.
void http_send_json(struct evhttp_request *request, int status, const Buffer *body);
void http_send_refusal(struct evhttp_request *request, const Protocol *protocol, const Refusal *refusal);
void http_end_stream(struct evhttp_request *request);

// Server-sent events, with the status 200.
void http_begin_stream(struct evhttp_request *request);
bool http_send_events(struct evhttp_request *request, const Buffer *events); // false when out of memory
