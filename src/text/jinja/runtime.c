#include "text/jinja/runtime.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/sizes.h"

bool runtime_try(Runtime *run, void (*work)(Runtime *run, void *user), void *user) {
    if (setjmp(run->escape))
        return false;
    work(run, user);
    return true;
}

void runtime_escape(Runtime *run) {
    longjmp(run->escape, 1);
}

static noreturn void escape_with_line(Runtime *run) {
    if (run->line)
        error_prefix(run->err, "line %d", run->line);
    runtime_escape(run);
}

void runtime_fail(Runtime *run, const char *format, ...) {
    char message[sizeof run->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(run->err, run->fault, "%s", message);
    escape_with_line(run);
}

void runtime_fail_limit(Runtime *run, const char *what, uint64_t limit) {
    error_set(run->err, ERROR_LIMIT, "past the limit of %" PRIu64 " %s", limit, what);
    escape_with_line(run);
}

void runtime_fail_memory(Runtime *run) {
    error_out_of_memory(run->err);
    runtime_escape(run);
}

void *runtime_allocate(Runtime *run, size_t count, size_t size) {
    const size_t limit = run->limits.memory_bytes;
    uint64_t bytes;
    if (!checked_multiply(count, size, &bytes) || bytes > limit || run->arena.total > limit - bytes)
        runtime_fail_limit(run, "bytes of memory", limit);
    runtime_spend(run, bytes / 256);
    void *memory = arena_allocate(&run->arena, bytes);
    if (!memory)
        runtime_fail_memory(run);
    return memory;
}
