#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands/doctor/doctor.h"

#define REPORT_TITLE "heron doctor report, format "

static FILE *report;
static const char *report_path;
static int write_error;
static Buffer quoted; // so far

static bool holds_other_data(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return false;
    char start[sizeof REPORT_TITLE];
    FILE *file = fopen(path, "re");
    const bool is_report = file && fgets(start, sizeof start, file) && strcmp(start, REPORT_TITLE) == 0;
    if (file)
        fclose(file);
    return !is_report;
}

// A GPU that hangs can take the whole machine down, so this goes as far as the disk.
static void write_report(const char *text) {
    if (!report)
        return;
    if (fputs(text, report) < 0 || fflush(report) != 0)
        write_error = errno;
    fdatasync(fileno(report));
}

bool doctor_open_report(const char *path, Error *err) {
    if (holds_other_data(path))
        return FAIL(err, ERROR_INVALID, "%s exists and is not a report of heron's; name another file", path);
    report_path = path;
    report = fopen(path, "we");
    write_error = report ? 0 : errno;
    write_report(REPORT_TITLE "1\n");
    return !write_error || doctor_close_report(err);
}

bool doctor_close_report(Error *err) {
    if (report && fclose(report) != 0)
        write_error = errno;
    report = NULL;
    buffer_free(&quoted);
    return !write_error || FAIL(err, ERROR_IO, "cannot write %s: %s", report_path, strerror(write_error));
}

static void put(const char *shown, const char *reported) {
    fputs(shown, stdout);
    fflush(stdout);
    write_report(reported);
}

void doctor_say(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    put(text, text);
}

static bool starts_with_any(const char *text, const char *const *starts) {
    while (*starts && !slice_starts_with(slice_of(text), *starts))
        starts++;
    return *starts != NULL;
}

// A path may have spaces, so it is taken to reach the last slash before a colon and a space, or the line's end.
// Returns where the text goes on: at the name of a library, or after any other.
static const char *skip_path(const char *path) {
    const char *name = path;
    for (; *path && *path != '\n' && strncmp(path, ": ", 2) != 0; path++)
        if (*path == '/')
            name = path + 1;
    return memmem(name, (size_t)(path - name), ".so", 3) && strncmp(name, "lib", 3) == 0 ? name : path;
}

// Leaves out the folders that are not the system's, and the unique ids by which a variable may name a GPU.
static void append_impersonal(Buffer *out, const char *text) {
    static const char *const SYSTEM_FOLDERS[] = {"/dev/",          "/lib/",     "/lib64/", "/usr/lib",
                                                 "/usr/local/lib", "/opt/rocm", NULL};
    static const char *const UNIQUE_IDS[] = {"GPU-", "MIG-", NULL};
    while (*text) {
        const size_t length = strcspn(text, " \n'(,");
        if (starts_with_any(text, UNIQUE_IDS)) {
            buffer_printf(out, "%.4s...", text);
            text += length;
        } else if (memchr(text, '/', length) && !starts_with_any(text, SYSTEM_FOLDERS)) {
            buffer_append_string(out, ".../");
            text = skip_path(text);
        } else {
            buffer_append(out, text, MAX(length, 1));
            text += MAX(length, 1);
        }
    }
}

void doctor_quote(const char *lead, const char *text) {
    Buffer shown = {0}, reported = {0};
    buffer_printf(&shown, "%s%s\n", lead, text);
    append_impersonal(&reported, buffer_string(&shown));
    put(buffer_string(&shown), buffer_string(&reported));
    buffer_append_string(&quoted, buffer_string(&shown));
    buffer_free(&shown);
    buffer_free(&reported);
}

// A card's errata are logged, after its label, each time that it is opened.
static void quote_warning(LogLevel level, const char *line) {
    if (level != LOG_INFO && !strstr(buffer_string(&quoted), strstr(line, ": ") ?: line))
        doctor_quote("warning: ", line);
}

void doctor_take_log(void) {
    log_set_sink(quote_warning);
}
