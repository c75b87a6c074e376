// Why a request gets no answer, and how each dialect says so.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "server/core/dialect.h"

// The clients of some routes know one shape of error, whatever the server is called.
typedef enum { SHAPE_OF_DIALECT, SHAPE_OPENAI, SHAPE_ANTHROPIC } ErrorShape;

typedef struct {
    int status;      // HTTP's, or 0 for the one that suits the error's code
    char field[128]; // the part of the body at fault, such as "messages[1].role", or empty
    Error cause;
    int prompt_tokens, context; // for ERROR_CONTEXT
    ErrorShape shape;
} ApiError;

static inline int api_error_status(const ApiError *error) {
    if (error->status)
        return error->status;
    // Clients retry a 5xx for minutes, so it is kept for faults that may pass.
    const ErrorCode code = error->cause.code;
    return code == ERROR_MEMORY || code == ERROR_COMPUTE || code == ERROR_IO ? 500 : 400;
}

// Appends the error object.
void api_error_write(const ApiError *error, Dialect dialect, Buffer *out);
