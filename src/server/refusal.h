// Why a request gets no answer, and how each dialect says so.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "server/dialect.h"

// The clients of some routes know one shape of error, whatever the server is called.
typedef enum { SHAPE_OF_DIALECT, SHAPE_OPENAI, SHAPE_ANTHROPIC } ErrorShape;

typedef struct {
    int status;      // HTTP's, or 0 for the one that suits the error's code
    char field[128]; // the part of the body at fault, such as "messages[1].role", or empty
    Error error;
    int prompt_tokens, context; // for ERROR_CONTEXT
    ErrorShape shape;
} Refusal;

static inline int refusal_status(const Refusal *refusal) {
    if (refusal->status)
        return refusal->status;
    // Clients retry a 5xx for minutes, so it is kept for faults that may pass.
    const ErrorCode code = refusal->error.code;
    return code == ERROR_MEMORY || code == ERROR_COMPUTE || code == ERROR_IO ? 500 : 400;
}

// Appends the error object.
void refusal_write(const Refusal *refusal, Dialect dialect, Buffer *out);
