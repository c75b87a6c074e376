// Scalar functions, and sums over a wave or a block. Each sum has one order, whatever the kernel's grid.
#pragma once

#include "base/half.h"
#include "base/sizes.h"
#include "device/gelu.h"
#include "device/gpu/kernels/abi.h"
#include "device/gpu/kernels/tile.h"

#define LOG2_E 1.44269504f
#define MINUS_INFINITY (-__builtin_inff())

enum { BLOCK_WAVES = 8 }; // for the functions here that span a block

INLINE float fused(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}

INLINE float larger(float a, float b) {
    return __builtin_fmaxf(a, b);
}

INLINE uint32_t pack_halves(float low, float high) {
    return float_to_half(low) | (uint32_t)float_to_half(high) << 16;
}

// Results as the f16 columns of a further product, which sums over their rows.
INLINE Operand columns_from_results(FloatTile tile) {
    Operand columns = {0};
    UNROLLED (pair, 4) {
        const uint32_t own = pack_halves(tile[2 * pair], tile[2 * pair + 1]);
#ifdef TILES_RDNA3
        const uint32_t other = shuffle_xor(own, 16);
        columns.items[0][pair] = lane_first_row() ? other : own;
        columns.items[0][4 + pair] = lane_first_row() ? own : other;
#else
        columns.items[pair / PART_WORDS][pair % PART_WORDS] = own;
#endif
    }
    return columns;
}

INLINE float half_of_word(uint32_t word, int index) {
    return half_to_float((uint16_t)(word >> 16 * index));
}

// The nearest int8, for a value within its range.
INLINE int round_to_byte(float value) {
    return (int8_t)float_bits(value + 0x1.8p23f);
}

INLINE float exponential(float x) {
    return fast_exp2(x * LOG2_E);
}

INLINE float sigmoid(float x) {
    return 1 / (1 + exponential(-x));
}

INLINE float silu(float x) {
    return x / (1 + exponential(-x));
}

INLINE float gelu_erf(float x) {
    const float coefficients[] = NORMAL_TAIL_SERIES, t = 1 / fused(__builtin_fabsf(x), NORMAL_TAIL_SLOPE, 1);
    float series = coefficients[0];
    UNROLLED (i, 4)
        series = fused(series, t, coefficients[i + 1]);
    const float tail = series * t * exponential(x * x * -0.5f);
    return x * (x < 0 ? tail : 1 - tail);
}

// SiLU and tanh-GELU are both x σ(y), and share that code, of which a matmul kernel has 64 copies.
INLINE float activate(Activation activation, float x) {
    if (activation == ACTIVATION_NONE)
        return x;
    if (activation == ACTIVATION_GELU_ERF)
        return gelu_erf(x);
    const float y = activation == ACTIVATION_SILU ? x : x * fused(x * x, GELU_TANH_CUBIC, GELU_TANH_LINEAR);
    return x / (1 + exponential(-y));
}

// log(1 + e) as 2 atanh(e / (2 + e)), since the hardware's logarithm loses a small e: the slowest decays depend on it.
INLINE float softplus(float x) {
    const float e = exponential(-__builtin_fabsf(x)), s = e / (2 + e);
    float series = 0;
    UNROLLED (i, 7)
        series = fused(series, s * s, 2.0f / (float)(13 - 2 * i));
    return larger(x, 0) + s * series;
}

INLINE float shuffle_float(float value, int mask) {
    return float_from_bits(shuffle_xor(float_bits(value), mask));
}

// Sums over each aligned run of `lanes`, a power of two. Every lane gets the same bits.
INLINE float sum_over_lanes(float value, int lanes) {
    UNROLLED (step, 5)
        if (1 << step < lanes)
            value += shuffle_float(value, 1 << step);
    return value;
}

INLINE uint32_t wave_max(uint32_t value) {
    UNROLLED (step, 5) {
        const uint32_t other = shuffle_xor(value, 1 << step);
        value = MAX(value, other);
    }
    return value;
}

// As bits, magnitudes order as they do as floats, and NaN comes out on top instead of being lost.
INLINE float wave_peak(float value) {
    return float_from_bits(wave_max(float_bits(value) & 0x7fffffff));
}

// Gives every thread each wave's value.
INLINE void gather_waves(uint32_t value, uint32_t out[BLOCK_WAVES]) {
    SHARED uint32_t values[BLOCK_WAVES];
    block_barrier(); // the last call's readers are done
    if (lane_index() == 0)
        values[wave_index()] = value;
    block_barrier();
    UNROLLED (wave, BLOCK_WAVES)
        out[wave] = values[wave];
}

INLINE float block_sum(float value) {
    uint32_t sums[BLOCK_WAVES];
    gather_waves(float_bits(sum_over_lanes(value, WAVE)), sums);
    float total = 0;
    UNROLLED (wave, BLOCK_WAVES)
        total += float_from_bits(sums[wave]);
    return total;
}

// The largest of values that are already the same throughout each wave.
INLINE uint32_t max_over_waves(uint32_t value) {
    uint32_t values[BLOCK_WAVES];
    gather_waves(value, values);
    UNROLLED (wave, BLOCK_WAVES)
        value = MAX(value, values[wave]);
    return value;
}

// 1 / sqrt(mean(values²) + epsilon), by a whole wave.
INLINE float wave_inverse_rms(const float *values, int count, float epsilon) {
    float squares = 0;
    for (int i = lane_index(); i < count; i += WAVE)
        squares = fused(values[i], values[i], squares);
    return fast_rsqrt(sum_over_lanes(squares, WAVE) / (float)count + epsilon);
}
