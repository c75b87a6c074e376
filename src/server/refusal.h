// Why a request gets no answer, in terms that every wire protocol can put in its own error shape.
#pragma once

#include "base/error.h"

typedef struct {
    int status;      // HTTP's, or 0 for the one that suits the error's code
    char field[128]; // the part of the body at fault, such as "messages[1].role", or empty
    Error error;
} Refusal;

static inline int refusal_status(const Refusal *refusal) {
    if (refusal->status)
        return refusal->status;
    // Clients retry a 5xx for minutes, so it is kept for faults that may pass.
    const ErrorCode code = refusal->error.code;
    return code == ERROR_MEMORY || code == ERROR_COMPUTE || code == ERROR_IO ? 500 : 400;
}
