// A path that the server answers. Each API lists its own, and routes.c lists the APIs.
#pragma once

#include "server/core/protocol.h"
#include "server/core/service.h"

typedef struct {
    Service *service; // its model has loaded
    struct evhttp_request *request;
    const char *rest; // of the path, after the route's; not decoded
    Owner owner;
} PageRequest;

typedef bool PageWriter(const PageRequest *page, Buffer *out, ApiError *error);

enum { ROUTE_GET = EVHTTP_REQ_GET | EVHTTP_REQ_HEAD, ROUTE_POST = EVHTTP_REQ_POST };

// A route is either a page, which the loop writes at once from what it knows, or a protocol, which the model works on.
typedef struct ApiRoute {
    const char *path; // if it ends in '/', any path that starts so
    int methods;
    PageWriter *write_page;
    const char *page_type; // NULL for JSON
    const Protocol *protocol;
    bool needs_no_key;
    bool reports_health; // so it never waits for the model to load
} ApiRoute;
