// cmocka, with the headers that it expects first, the test models' paths, and a seeded generator for property tests.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define UNUSED __attribute__((unused))
#define TINY(path) TEST_DATA "/tiny/" path
#define MINI TEST_DATA "/mini-qwen35/mini-qwen35-Q8_0.gguf"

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
