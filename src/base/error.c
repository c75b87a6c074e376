#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

void error_set(Error *err, ErrorCode code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    utf8_make_printable(err->message);
    err->code = code;
}

void error_prefix(Error *err, const char *format, ...) {
    const Error cause = *err;
    char context[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_set(err, cause.code, "%s: %s", context, cause.message);
}
