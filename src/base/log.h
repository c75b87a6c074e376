// The library prints nothing by itself: lines go to a sink that the program sets.
#pragma once

#include <stdint.h>

typedef enum { LOG_INFO, LOG_WARNING, LOG_ERROR } LogLevel;

// Called from any thread, with one printable line and no newline.
typedef void LogSink(LogLevel level, const char *line);

// Without a sink, lines are dropped.
void log_set_sink(LogSink *sink);

// A sink that must not wait counts here the lines that it has no room for.
void log_note_dropped(void);
uint64_t log_dropped_count(void);

void log_line(LogLevel level, const char *format, ...) __attribute__((format(printf, 2, 3)));
