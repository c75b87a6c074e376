#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

static LogSink *_Atomic current_sink;
static _Atomic uint64_t dropped;

void log_set_sink(LogSink *sink) {
    current_sink = sink;
}

void log_note_dropped(void) {
    dropped++;
}

uint64_t log_dropped_count(void) {
    return dropped;
}

void log_line(LogLevel level, const char *format, ...) {
    LogSink *sink = current_sink;
    if (!sink)
        return;
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    utf8_make_printable(line);
    sink(level, line);
}
