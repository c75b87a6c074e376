// Every route of every API, and the chat page.
#pragma once

#include <event2/http.h>
#include <stdbool.h>

#include "server/core/api_route.h"

// A path may leave out a route's /v1. NULL if there is none.
const ApiRoute *route_find(const Dialect *dialect, const char *path);

// What follows the route's own part of a path that leads to it.
const char *route_rest(const ApiRoute *route, const char *path);

// As the Allow header lists them.
const char *route_methods(const ApiRoute *route);

// Answers a GET or HEAD of one of the chat page's files, which needs neither a key nor the model. False for any other
// request.
bool web_answer(struct evhttp_request *request);
