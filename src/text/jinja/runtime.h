// The memory and budget of one compilation or rendering. It owns everything that the engine allocates, so a failure
// at any depth jumps straight back to runtime_try, and no function that takes a Runtime has a result to check.
#pragma once

#include <setjmp.h>
#include <stdnoreturn.h>

#include "base/arena.h"
#include "text/jinja/jinja.h"

typedef struct {
    JinjaLimits limits;
    ErrorCode fault; // what runtime_fail reports
    Error *err;

    Arena arena;
    JinjaOutput output;
    uint64_t steps;
    int depth;
    int line; // of the source, for errors; 0 before the first
    jmp_buf escape;
} Runtime;

bool runtime_try(Runtime *run, void (*work)(Runtime *run, void *user), void *user);

// Ends the work with the error that `run->err` holds.
noreturn void runtime_escape(Runtime *run);
noreturn void runtime_fail(Runtime *run, const char *format, ...) __attribute__((format(printf, 2, 3)));
noreturn void runtime_fail_limit(Runtime *run, const char *what, uint64_t limit);
noreturn void runtime_fail_memory(Runtime *run);

// Unset.
void *runtime_allocate(Runtime *run, size_t count, size_t size) __attribute__((returns_nonnull));
#define RUNTIME_NEW(run, Type) ((Type *)runtime_allocate(run, 1, sizeof(Type)))

// All work that grows with a value is paid for, so that the limit on steps bounds time.
static inline void runtime_spend(Runtime *run, uint64_t steps) {
    run->steps += steps;
    if (run->steps > run->limits.steps)
        runtime_fail_limit(run, "steps", run->limits.steps);
}

static inline void runtime_spend_bytes(Runtime *run, size_t bytes) {
    runtime_spend(run, 1 + bytes / 8);
}

// These bracket every recursion that a template can drive, which bounds the stack.
static inline void runtime_enter(Runtime *run) {
    runtime_spend(run, 1);
    if (++run->depth > JINJA_MAX_DEPTH)
        runtime_fail_limit(run, "levels of recursion", JINJA_MAX_DEPTH);
}

static inline void runtime_leave(Runtime *run) {
    run->depth--;
}
