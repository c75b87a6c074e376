#include "cli/logging.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

// Both are set before any thread starts.
static FILE *log_file;
static bool errors_only;

static void print_log_line(LogLevel level, const char *line) {
    const char *label = level == LOG_ERROR ? "error: " : level == LOG_WARNING ? "warning: " : "";
    if (log_file) {
        fprintf(log_file, "%s%s\n", label, line);
        fflush(log_file);
    }
    if (level == LOG_ERROR || !errors_only)
        fprintf(stderr, "%s%s\n", label, line);
}

void logging_start(void) {
    log_set_sink(print_log_line);
}

void logging_report_failure(const char *program, const Error *err) {
    fprintf(stderr, "%s: %s\n", program, err->message);
    if (log_file)
        fprintf(log_file, "%s: %s\n", program, err->message);
}

bool logging_parse_file(const char *text, void *value, Error *err) {
    (void)value;
    if (log_file)
        fclose(log_file);
    log_file = fopen(text, "ae");
    return log_file || FAIL(err, ERROR_IO, "cannot write %s: %s", text, strerror(errno));
}

bool logging_parse_disable(const char *text, void *value, Error *err) {
    (void)text, (void)value, (void)err;
    return errors_only = true;
}
