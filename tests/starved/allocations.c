#include "starved/allocations.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long own_count;
atomic_long *allocations_left = &own_count;

__attribute__((constructor)) static void share_count(void) {
    const char *path = getenv("STARVE_FILE");
    const int file = path ? open(path, O_RDWR) : -1;
    if (file < 0)
        return;
    allocations_left = mmap(NULL, sizeof *allocations_left, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static bool fails(void) {
    if (atomic_fetch_sub(allocations_left, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses): the linker's names
// The build reads the names from the lines that use this.
#define WRAP(name, type, failure, parameters, arguments)    \
    type __real_##name parameters;                          \
    type __wrap_##name parameters;                          \
    type __wrap_##name parameters {                         \
        return fails() ? failure : __real_##name arguments; \
    }

// clang-format off
WRAP(malloc, void *, NULL, (size_t size), (size))
WRAP(calloc, void *, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, void *, NULL, (void *old, size_t size), (old, size))
WRAP(reallocarray, void *, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(aligned_alloc, void *, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(strdup, char *, NULL, (const char *text), (text))
WRAP(strndup, char *, NULL, (const char *text, size_t most), (text, most))
WRAP(vasprintf, int, -1, (char **out, const char *format, va_list values), (out, format, values))
WRAP(evbuffer_new, struct evbuffer *, NULL, (void), ())
WRAP(evbuffer_add, int, -1, (struct evbuffer *to, const void *bytes, size_t length), (to, bytes, length))
WRAP(event_new, struct event *, NULL, (struct event_base *loop, int file, short what, event_callback_fn call, void *user),
     (loop, file, what, call, user))
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
