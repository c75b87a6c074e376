// How the memory that the plan has for requests is shared out.
#pragma once

#include <stddef.h>

#include "base/sizes.h"

enum { MAX_BODY_BYTES = 32 << 20 };

typedef struct {
    size_t body;     // of one request. It takes up to eleven times as much while it is prepared.
    size_t arriving; // all the requests that are not yet whole; strangers get a quarter as much again
    size_t held;     // all those that are, parsed, with their grammars, and their replies until clients have taken them
    size_t matchers; // of all that are running
} RequestLimits;

// In 32nds, the shares are 11, 4 and 1, 12, and 4.
static inline RequestLimits request_limits(size_t planned) {
    return (RequestLimits){MIN(MAX_BODY_BYTES, planned / 32), planned / 8, planned / 8 * 3, planned / 8};
}
