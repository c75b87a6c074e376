#include "cli/logging.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/thread.h"

enum { QUEUE_BYTES = 256 << 10, MAX_LINE_BYTES = 1200, EXIT_SECONDS = 2 };

// A place that lines go to. Each has its own thread, so that one which is stuck does not cost the other its lines.
typedef struct {
    int descriptor;  // or -1
    bool has_thread; // is set before other threads log, as are the members before it

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    char *queue;      // a ring of QUEUE_BYTES
    size_t head, end; // counted from the first byte ever queued
    size_t dropped;   // lines, since the last that was queued
} Outlet;

#define OUTLET(number) {number, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

static Outlet standard_error = OUTLET(STDERR_FILENO), file = OUTLET(-1);
static bool errors_only;

// A failure cannot be reported, so the rest is dropped.
static void write_all(int descriptor, const char *bytes, size_t length) {
    while (length) {
        const ssize_t written = write(descriptor, bytes, length);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){descriptor, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return;
        bytes += MAX(0, written);
        length -= (size_t)MAX(0, written);
    }
}

static bool enqueue(Outlet *outlet, const char *text) {
    if (outlet->end - outlet->head + strlen(text) > QUEUE_BYTES)
        return false;
    for (; *text; text++)
        outlet->queue[outlet->end++ % QUEUE_BYTES] = *text;
    pthread_cond_broadcast(&outlet->changed);
    return true;
}

static void report_dropped(Outlet *outlet) {
    char notice[128];
    snprintf(notice, sizeof notice, "warning: %zu lines of the log were dropped, as it was not being read\n",
             outlet->dropped);
    if (outlet->dropped && enqueue(outlet, notice))
        outlet->dropped = 0;
}

static _Noreturn void *run_outlet(void *argument) {
    Outlet *outlet = argument;
    pthread_mutex_lock(&outlet->lock);
    for (;;) {
        while (outlet->head == outlet->end)
            pthread_cond_wait(&outlet->changed, &outlet->lock);
        const size_t start = outlet->head % QUEUE_BYTES, length = MIN(outlet->end - outlet->head, QUEUE_BYTES - start);
        pthread_mutex_unlock(&outlet->lock);
        write_all(outlet->descriptor, outlet->queue + start, length);
        pthread_mutex_lock(&outlet->lock);
        outlet->head += length;
        report_dropped(outlet);
        pthread_cond_broadcast(&outlet->changed);
    }
}

static void put_line(Outlet *outlet, const char *label, const char *text) {
    char line[MAX_LINE_BYTES];
    snprintf(line, sizeof line, "%s%s%s\n", label, *label ? ": " : "", text);
    pthread_mutex_lock(&outlet->lock);
    if (!outlet->has_thread && outlet->descriptor >= 0) {
        write_all(outlet->descriptor, line, strlen(line));
    } else if (outlet->has_thread && (outlet->dropped || !enqueue(outlet, line))) {
        outlet->dropped++;
        log_note_dropped();
    }
    pthread_mutex_unlock(&outlet->lock);
}

static void print_log_line(LogLevel level, const char *line) {
    const char *label = level == LOG_ERROR ? "error" : level == LOG_WARNING ? "warning" : "";
    put_line(&file, label, line);
    if (level == LOG_ERROR || !errors_only)
        put_line(&standard_error, label, line);
}

void logging_start(void) {
    log_set_sink(print_log_line);
}

static void await_written(Outlet *outlet, const struct timespec *deadline) {
    pthread_mutex_lock(&outlet->lock);
    while (outlet->head != outlet->end &&
           pthread_cond_clockwait(&outlet->changed, &outlet->lock, CLOCK_MONOTONIC, deadline) == 0) {
    }
    pthread_mutex_unlock(&outlet->lock);
}

static void finish_writing(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += EXIT_SECONDS;
    await_written(&file, &deadline);
    await_written(&standard_error, &deadline);
}

static bool start_outlet(Outlet *outlet, Error *err) {
    if (outlet->descriptor < 0)
        return true;
    pthread_t thread;
    outlet->queue = malloc(QUEUE_BYTES);
    outlet->has_thread = (outlet->queue || FAIL_MEMORY(err)) && thread_start(&thread, run_outlet, outlet, err);
    if (outlet->has_thread)
        pthread_detach(thread);
    return outlet->has_thread;
}

bool logging_stop_waiting(Error *err) {
    return (atexit(finish_writing) == 0 || FAIL_MEMORY(err)) && start_outlet(&standard_error, err) &&
           start_outlet(&file, err);
}

void logging_report_failure(const char *program, const Error *err) {
    put_line(&file, program, err->message);
    put_line(&standard_error, program, err->message);
}

bool logging_parse_file(const char *text, void *value, Error *err) {
    (void)value;
    if (file.descriptor >= 0)
        close(file.descriptor);
    file.descriptor = open(text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return file.descriptor >= 0 || FAIL(err, ERROR_IO, "cannot write %s: %s", text, strerror(errno));
}

bool logging_parse_disable(const char *text, void *value, Error *err) {
    (void)text, (void)value, (void)err;
    return errors_only = true;
}
