// Vectors of LANES 32-bit values. The kernels in this folder are written once over these, and each file in ../isa
// defines LANES and the few primitives declared here, then includes the kernels that it wants.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/sizes.h"
#include "device/cpu/unroll.h"
#include "device/gelu.h"

typedef float Floats __attribute__((vector_size(LANES * 4)));
typedef int32_t Ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t Words __attribute__((vector_size(LANES * 4)));
typedef uint16_t HalfWords __attribute__((vector_size(LANES * 4)));

// A panel's width.
enum { PANEL_VECTORS = 2, PANEL_ROWS = PANEL_VECTORS * LANES };

// Barriers to the optimiser, which emit no instruction.
#if defined(__x86_64__) && !defined(COMPACT_KERNELS)
#define KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)(vector)
#endif
#define FORGET_LOADS() __asm__ volatile("" ::: "memory")

// a × b + c.
INLINE Floats multiply_add(Floats a, Floats b, Floats c);
INLINE Floats maximum(Floats a, Floats b);
INLINE Floats load_f16(const void *halves);
INLINE Floats load_int8(const void *bytes);
INLINE void store_f16(void *halves, Floats values);
// Each 16 bits: the sum of two products of an unsigned and a signed byte, which callers keep within range.
INLINE HalfWords dot_byte_pairs(Words unsigned_bytes, Words signed_bytes);
// Each 32 bits: the sum of two products of signed 16-bit values.
INLINE Ints dot_short_pairs(Words a, Words b);
// Each byte: that entry of a table of 16 bytes, which `table` repeats.
INLINE Words look_up_bytes(Words table, Words indices);

INLINE Floats load(const float *from) {
    Floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(float *to, Floats values) {
    memcpy(to, &values, sizeof values);
}

INLINE Words load_words(const void *from) {
    Words words;
    memcpy(&words, from, sizeof words);
    return words;
}

// Tails run the same arithmetic as the rest of a row, on a vector padded with zeros.
INLINE Floats load_up_to(const float *from, int count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
    float padded[LANES] = {0};
    for (int i = 0; i < count; i++)
        padded[i] = from[i];
    return load(padded);
}

INLINE void store_up_to(float *to, Floats values, int count) {
    if (__builtin_expect(count >= LANES, 1))
        store(to, values);
    else
        for (int i = 0; i < count; i++)
            to[i] = values[i];
}

INLINE Floats splat(float value) {
    return value - (Floats){0};
}

// The four bytes at `from`, in every lane.
INLINE Words splat_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word + (Words){0};
}

INLINE Floats to_floats(Ints values) {
    return __builtin_convertvector(values, Floats);
}

// `mask` comes from a comparison.
INLINE Floats select_floats(Ints mask, Floats if_set, Floats if_clear) {
    return (Floats)((mask & (Ints)if_set) | (~mask & (Ints)if_clear));
}

typedef float Quad __attribute__((vector_size(16)));

INLINE Quad quad_of(Floats values, int index) {
    Quad quad;
    memcpy(&quad, (const Quad *)&values + index, sizeof quad);
    return quad;
}

INLINE float sum_lanes(Floats values) {
    Quad sum = quad_of(values, 0);
    UNROLLED (i, LANES / 4 - 1) {
        sum += quad_of(values, i + 1);
    }
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE float max_lane(Floats values) {
    typedef int32_t Mask __attribute__((vector_size(16)));
    Quad best = quad_of(values, 0);
    UNROLLED (i, LANES / 4 - 1) {
        const Quad next = quad_of(values, i + 1);
        const Mask higher = next > best;
        best = (Quad)((higher & (Mask)next) | (~higher & (Mask)best));
    }
    const float even = MAX(best[0], best[2]), odd = MAX(best[1], best[3]);
    return MAX(even, odd);
}

// Adding this to a small float leaves the nearest integer in the low bits of the sum.
#define ROUNDING_BIAS 0x1.8p23f

// e^x within 2 ulp. It is 0 below e^-80, which keeps later products clear of slow subnormals, and saturates above e^88.
INLINE Floats exponential(Floats x) {
    const Ints vanishes = x < -80.0f;
    x = select_floats(x > 88.0f, splat(88.0f), x);
    // x = n ln 2 + r, with ln 2 in two parts so that r is exact.
    const Floats biased = multiply_add(x, splat(0x1.715476p0f), splat(ROUNDING_BIAS)), n = biased - ROUNDING_BIAS;
    const Floats r = multiply_add(n, splat(-0x1.7f7d1cp-20f), multiply_add(n, splat(-0x1.62e4p-1f), x));
    static const float TAYLOR[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    Floats series = splat(1.0f / 5040);
    UNROLLED (i, 7) {
        series = multiply_add(series, r, splat(TAYLOR[i]));
    }
    const Floats power_of_two = (Floats)(((Words)biased + 127) << 23);
    return (Floats)(~vanishes & (Ints)(series * power_of_two));
}

INLINE Floats sigmoid(Floats x) {
    return 1.0f / (1.0f + exponential(-x));
}

INLINE Floats silu(Floats x) {
    return x / (1.0f + exponential(-x));
}

// (1 + tanh u) / 2 is σ(2u).
INLINE Floats gelu_tanh(Floats x) {
    const Floats twice_u = x * multiply_add(x * x, splat(GELU_TANH_CUBIC), splat(GELU_TANH_LINEAR));
    return x / (1.0f + exponential(-twice_u));
}

INLINE Floats gelu_erf(Floats x) {
    static const float SERIES[] = NORMAL_TAIL_SERIES;
    const Floats t = 1.0f / multiply_add((Floats)((Words)x & 0x7fffffff), splat(NORMAL_TAIL_SLOPE), splat(1));
    Floats series = splat(SERIES[0]);
    UNROLLED (i, 4) {
        series = multiply_add(series, t, splat(SERIES[i + 1]));
    }
    const Floats tail = series * t * exponential(x * x * -0.5f);
    return x * select_floats(x < 0.0f, tail, 1.0f - tail);
}
