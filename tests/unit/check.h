// cmocka, with the headers that it expects first, and a seeded generator for property tests.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define UNUSED __attribute__((unused))

// Fails with the message that `call` left in `err`.
#define assert_ok(call, err)               \
    do {                                   \
        if (!(call))                       \
            fail_msg("%s", (err).message); \
    } while (0)

static inline uint32_t random_next(uint64_t *state) {
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(*state >> 32);
}

// In [0, limit).
static inline int random_below(uint64_t *state, int limit) {
    return (int)((uint64_t)random_next(state) * (uint64_t)limit >> 32);
}

// In [-1, 1).
static inline float random_float(uint64_t *state) {
    return (float)(random_next(state) >> 8) * 0x1p-23f - 1;
}
