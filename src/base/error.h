// How every fallible function reports: it returns false or NULL and fills the caller's Error, its last argument.
#pragma once

#include <stdbool.h>

typedef enum {
    ERROR_NONE,
    ERROR_INVALID,     // a request, flag or argument is wrong
    ERROR_BAD_FILE,    // a model file is damaged or inconsistent
    ERROR_UNSUPPORTED, // well formed, but heron cannot run it
    ERROR_LIMIT,       // past a stated limit
    ERROR_CONTEXT,     // a prompt does not fit the context window
    ERROR_IO,          // the file system or the network
    ERROR_MEMORY,
    ERROR_COMPUTE, // the device failed, or produced values that are not finite
} ErrorCode;

typedef struct {
    ErrorCode code;
    char message[1024]; // one line of valid UTF-8 that names the cause; lower case, no full stop
} Error;

// Messages quote files and requests, so control characters and broken UTF-8 become '?'.
void error_set(Error *err, ErrorCode code, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Puts "<context>: " before the message.
void error_prefix(Error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

// For `return FAIL(...)`. These are macros so that compilers and analysers see the false.
#define FAIL(err, code, ...) (error_set(err, code, __VA_ARGS__), false)
#define FAIL_IN(err, ...) (error_prefix(err, __VA_ARGS__), false)
#define FAIL_MEMORY(err) FAIL(err, ERROR_MEMORY, "out of memory")

static inline void error_out_of_memory(Error *err) {
    error_set(err, ERROR_MEMORY, "out of memory");
}
