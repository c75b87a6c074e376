// How the memory that the plan has for requests is shared out.
#pragma once

#include <stddef.h>

#include "base/sizes.h"

enum { MAX_BODY_BYTES = 32 << 20 };

typedef struct {
    size_t body;     // of one request. It takes up to ten times as much while it is prepared.
    size_t arriving; // all the requests that are not yet whole
    size_t held;     // all those that are, parsed, with their replies until the clients have taken them
} RequestLimits;

static inline RequestLimits request_limits(size_t planned) {
    return (RequestLimits){MIN(MAX_BODY_BYTES, planned / 16), planned / 4, planned / 2};
}
