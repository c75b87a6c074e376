// Folding: a group's sub-scales and minimums are multiplied into its codes, which are rounded to int8 under one scale.
// A matmul then has no sum to rescale inside a group. The rounding adds about 1% to Q4_K's own squared error.
// GPU kernels fold as they unpack, and the host does the same sums to check them.
#pragma once

#include "base/half.h"
#include "quant/layout.h"

// These are the types whose codes and sub-scales leave int8 enough levels.
static inline bool type_folds(WeightType type) {
    return type == WEIGHT_Q4_K || type == WEIGHT_Q5_K || type == WEIGHT_Q6_K || type == WEIGHT_IQ4_XS;
}

// A weight becomes unit × the high byte of (code × slope + intercept), taken in 16 bits.
typedef struct {
    uint32_t lines[GROUP_STRIPS]; // with minimums, the slope and then the intercept; without, a slope for each half
    float unit;                   // of at most 22 bits, so that 3 × unit is exact
} Fold;

enum { FOLD_ONE = 256, FOLD_ROUNDING = FOLD_ONE / 2 };

// `subs` are as in BlockCodes. The weight that could be furthest from 0 becomes ±127.
static inline __attribute__((always_inline)) Fold fold_with_minimums(int bits, const int subs[16], float scale,
                                                                     float minimum) {
    const float top = scale * (float)((1 << bits) - 1), to_integer = 0x1.8p23f;
    float peak = 0;
    for (int strip = 0; strip < GROUP_STRIPS; strip++) {
        const float first = -minimum * (float)subs[8 + strip], last = __builtin_fmaf(top, (float)subs[strip], first);
        peak = __builtin_fmaxf(peak, __builtin_fmaxf(__builtin_fabsf(first), __builtin_fabsf(last)));
    }
    const float steps = peak > 0 ? 127 * FOLD_ONE / peak : 0;
    const float unit = __builtin_fmaf(scale + minimum, 0, peak * (1.0f / 127)); // NaN unless both are finite
    Fold fold = {.unit = float_from_bits(float_bits(unit) & ~3U)};
    for (int strip = 0; strip < GROUP_STRIPS; strip++) {
        const float slope = __builtin_fmaf((float)subs[strip], scale * steps, to_integer);
        const float intercept = __builtin_fmaf((float)subs[8 + strip], -minimum * steps, to_integer + FOLD_ROUNDING);
        fold.lines[strip] = (float_bits(slope) & 0xffff) | float_bits(intercept) << 16;
    }
    return fold;
}

// For codes that fill a signed byte. The sub-scales are doubled until one of them does too, and the products are
// negated, since -128 × -128 is in nearly every group and int8 has no 128.
static inline __attribute__((always_inline)) Fold fold_centred(bool half_strips, const int subs[16], float scale) {
    uint32_t magnitudes = 1;
    for (int i = 0; i < GROUP_STRIPS << half_strips; i++)
        magnitudes |= (uint32_t)(subs[i] ^ subs[i] >> 31);
    const int doublings = __builtin_clz(magnitudes) - 25;
    Fold fold = {.unit = -scale * (float)(128 >> doublings)};
    for (int strip = 0; strip < GROUP_STRIPS; strip++) {
        const int first = subs[strip << half_strips], second = subs[(strip << half_strips) + half_strips];
        fold.lines[strip] = ((uint32_t)-first << (doublings + 1) & 0xffff) | (uint32_t)-second << (doublings + 17);
    }
    return fold;
}

// As weights_to_floats, with the values that a type's weights have once they are folded.
void folded_weights_to_floats(WeightType type, const void *weights, size_t count, float *out);
