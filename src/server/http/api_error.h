// Why a request gets no answer.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    int status;      // HTTP's, or 0 for the one that suits the error's code
    char field[128]; // the part of the body at fault, such as "messages[1].role", or empty
    Error cause;
    int prompt_tokens, context; // for ERROR_CONTEXT
} ApiError;

static inline int api_error_status(const ApiError *error) {
    if (error->status)
        return error->status;
    // Clients retry a 5xx for minutes, so it is kept for faults that may pass.
    const ErrorCode code = error->cause.code;
    return code == ERROR_MEMORY || code == ERROR_COMPUTE || code == ERROR_IO ? 500 : 400;
}

// Appends the error object, in the shape that one API's clients know.
typedef void ErrorWriter(const ApiError *error, Buffer *out);
