// Where the program's log goes: standard error, and perhaps a file.
#pragma once

#include "cli/flags/args.h"

// Rows for a command's table of flags.
// clang-format off
#define LOGGING_FLAGS                                                                                                  \
    {"--log-file", "FILE", "append the log to FILE too", FLAG_CUSTOM, .parse = logging_parse_file},                    \
    {"--log-disable", NULL, "write nothing but errors to standard error", FLAG_CUSTOM, .parse = logging_parse_disable}
// clang-format on

void logging_start(void);

// From now on a line never waits for whoever reads it. Those that find no room are dropped, and counted.
bool logging_stop_waiting(Error *err);

// The error that ends the program, after the name that it was called by.
void logging_report_failure(const char *program, const Error *err);

bool logging_parse_file(const char *text, void *value, Error *err);
bool logging_parse_disable(const char *text, void *value, Error *err);
