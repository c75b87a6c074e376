// Arithmetic on counts and sizes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE_BYTES = 64 };

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// These evaluate their arguments more than once.
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(value, unit) (((value) + (unit) - 1) / (unit))
#define ROUND_UP(value, unit) (DIVIDE_UP(value, unit) * (unit))

// For sizes that a file or a request chose. False on overflow.
static inline bool checked_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool checked_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

// States what callers guarantee. The compiler and the analyser rely on it, and UBSan checks it.
#define ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())
