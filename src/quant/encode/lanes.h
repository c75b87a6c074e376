// Vectors of LANES floats. Nothing here is fused or approximate, so every instruction set gives the same bits.
#pragma once

#include "base/half.h"

#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(LANES * 4)));
typedef int32_t Ints __attribute__((vector_size(LANES * 4)));

// Each file in isa/ defines these. Where the two do not compare, the result is `b`.
INLINE Floats minimum(Floats a, Floats b);
INLINE Floats maximum(Floats a, Floats b);

INLINE Floats splat(float value) {
    return value - (Floats){0};
}

INLINE Floats choose(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

INLINE Floats magnitude(Floats values) {
    return (Floats)((Ints)values & INT32_MAX);
}

// The whole number in [lowest, highest] that is nearest.
INLINE Floats nearest(Floats values, int lowest, int highest) {
    const float rounder = 0x1.8p23f; // its last bit is worth 1
    return minimum(maximum(values, splat((float)lowest)), splat((float)highest)) + rounder - rounder;
}

// 0 where the divisor is 0, or all but.
INLINE Floats divide_or_zero(Floats dividend, Floats divisor) {
    return choose(magnitude(divisor) > 1e-30f, dividend / divisor, splat(0));
}

INLINE Floats round_to_f16(Floats values) {
    values = minimum(maximum(values, splat(-F16_MAX)), splat(F16_MAX));
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = f16_to_float(float_to_f16(values[lane]));
    return values;
}
