// A request's JSON body, within its limits.
#pragma once

#include <event2/http.h>

#include "base/json.h"
#include "server/refusal.h"

enum { MAX_BODY_BYTES = 32 << 20 };

// `*body` is an object. Empties the request's buffer. `*weight` is roughly the memory that `*body` takes, and is no
// more than `room`. Release `*body` whatever the result.
bool body_parse(struct evhttp_request *request, size_t room, json_object **body, size_t *weight, Refusal *refusal);
