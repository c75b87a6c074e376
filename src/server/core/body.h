// A request's JSON body, within its limits.
#pragma once

#include <event2/http.h>

#include "base/json.h"
#include "server/http/api_error.h"

// What a request's JSON costs once it is parsed.
typedef struct {
    size_t weight, room; // roughly the memory that it takes, and the most that it may
    size_t others;       // how much more room there would be if it were alone
    size_t values;
} BodyLoad;

// Adds JSON text that is about to be parsed, or refuses it. A string in the body may hold such text.
bool body_weigh(BodyLoad *load, Slice text, ApiError *error);

// Adds the definitions that are about to be made of a list of tools, or refuses them.
bool body_weigh_tools(BodyLoad *load, json_object *list, ApiError *error);

// `*body` is an object. Empties the request's buffer. Release `*body` whatever the result.
bool body_parse(struct evhttp_request *request, BodyLoad *load, json_object **body, ApiError *error);
