// Running sums of code × value products, four columns to a lane at a time.
//
// With VNNI a Dot is one 32-bit sum. Without, it is two 16-bit sums, which may wrap on the way as long as the end
// result fits: widening costs a multiply, so the kernels put it off for as long as the codes' range allows.
#pragma once

#include "device/cpu/kernels/vector.h"

typedef Words Dot;

#ifdef HAS_VNNI

// Each 32 bits: `sums` plus four products of an unsigned and a signed byte.
INLINE Words add_byte_quads(Words sums, Words unsigned_bytes, Words signed_bytes);

INLINE Dot dot_add(Dot dot, Words codes, Words values) {
    dot = add_byte_quads(dot, codes, values);
    KEEP_IN_REGISTER(dot); // or the compiler reads the weights out of order, which misleads the prefetcher
    return dot;
}

INLINE Dot dot_times(Dot dot, int factor) {
    return dot * (uint32_t)factor;
}

INLINE Dot dot_plus(Dot a, Dot b) {
    return a + b;
}

// What dot_widen takes, from a signed 16-bit factor that is sign-extended in each lane.
INLINE Words dot_factor(Ints factor) {
    return (Words)factor;
}

INLINE Ints dot_widen(Dot dot, Words factor) {
    return (Ints)(dot * factor);
}

#else

INLINE Dot dot_plus(Dot a, Dot b) {
    return (Dot)((HalfWords)a + (HalfWords)b);
}

INLINE Dot dot_add(Dot dot, Words codes, Words values) {
    dot = dot_plus(dot, (Dot)dot_byte_pairs(codes, values));
    KEEP_IN_REGISTER(dot); // or the compiler regroups a chain of additions into a tree, and spills it
    return dot;
}

INLINE Dot dot_times(Dot dot, int factor) {
    return (Dot)((HalfWords)dot * (uint16_t)factor);
}

INLINE Words dot_factor(Ints factor) {
    return ((Words)factor & 0xffff) | (Words)factor << 16;
}

INLINE Ints dot_widen(Dot dot, Words factor) {
    return dot_short_pairs(dot, factor);
}

#endif

// The centres that an input's `starts` cancel. Other centres are multiples of these.
enum { STRIP_START_CENTRE = 8, GROUP_START_CENTRE = 32 };
