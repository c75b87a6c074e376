// Every route of every API, and the chat page.
#pragma once

#include <event2/http.h>
#include <stdbool.h>

#include "server/core/page.h"
#include "server/core/protocol.h"

// A route is either a page, which the loop writes at once, or a protocol, whose work the instance does.
typedef struct {
    const char *path; // if it ends in '/', any path that starts so
    int methods;      // of evhttp_cmd_type
    PageWriter *write_page;
    const char *page_type; // NULL for JSON
    const Protocol *protocol;
    unsigned only_in;    // a bit for each dialect that has it; 0 for all
    unsigned open_in;    // likewise those in which it needs no key; 0 for none
    bool reports_health; // so it never waits for the model to load
} ApiRoute;

// A path may leave out a route's /v1. NULL if there is none.
const ApiRoute *route_find(Dialect dialect, const char *path);

// What follows the route's own part of a path that leads to it.
const char *route_rest(const ApiRoute *route, const char *path);

bool route_needs_key(const ApiRoute *route, Dialect dialect);

// As the Allow header lists them.
const char *route_methods(const ApiRoute *route);

// Answers a GET or HEAD of one of the chat page's files, which needs neither a key nor the model. False for any other
// request.
bool web_answer(struct evhttp_request *request);
