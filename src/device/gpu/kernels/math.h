// Scalar functions, and sums over a wave or a block. Each sum has one order, whatever the kernel's grid.
#pragma once

#include "base/half.h"
#include "base/sizes.h"
#include "device/gelu.h"
#include "device/gpu/kernels/abi.h"
#include "device/gpu/kernels/tile.h"

#define LOG2_E 1.44269504f
#define MINUS_INFINITY (-__builtin_inff())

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
    return fast_reciprocal(1 + exponential(-x));
}

INLINE float silu(float x) {
    return x * sigmoid(x);
}

INLINE float gelu_erf(float x) {
    const float coefficients[] = NORMAL_TAIL_SERIES,
                t = fast_reciprocal(fused(__builtin_fabsf(x), NORMAL_TAIL_SLOPE, 1));
    float series = coefficients[0];
    UNROLLED (i, 4)
        series = fused(series, t, coefficients[i + 1]);
    const float tail = series * t * exponential(x * x * -0.5f);
    return x * (x < 0 ? tail : 1 - tail);
}

// SiLU and tanh-GELU are both x σ(y), and share that code, of which a matmul kernel has many copies.
INLINE float activate(Activation activation, float x) {
    if (activation == ACTIVATION_NONE)
        return x;
    if (activation == ACTIVATION_GELU_ERF)
        return gelu_erf(x);
    const float y = activation == ACTIVATION_SILU ? x : x * fused(x * x, GELU_TANH_CUBIC, GELU_TANH_LINEAR);
    return x * sigmoid(y);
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

INLINE uint32_t max_over_lanes(uint32_t value, int lanes) {
    UNROLLED (step, 5)
        if (1 << step < lanes) {
            const uint32_t other = shuffle_xor(value, 1 << step);
            value = MAX(value, other);
        }
    return value;
}

// As bits, magnitudes order as they do as floats, and NaN comes out on top instead of being lost.
INLINE uint32_t magnitude_bits(float value) {
    return float_bits(value) & 0x7fffffff;
}

// Bits that order as the floats do.
INLINE uint32_t sortable(float value) {
    const uint32_t bits = float_bits(value + 0.0f); // -0 becomes 0
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

INLINE float unsortable(uint32_t bits) {
    return float_from_bits(bits >> 31 ? bits & 0x7fffffff : ~bits);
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

// The sum over all threads with a higher index.
INLINE uint32_t sum_above(uint32_t value) {
    uint32_t above = 0, waves[BLOCK_WAVES];
    UNROLLED (step, 5) {
        const uint32_t other = shuffle_xor(value, 1 << step);
        above += lane_index() >> step & 1 ? 0 : other;
        value += other;
    }
    gather_waves(value, waves);
    UNROLLED (wave, BLOCK_WAVES)
        above += wave > wave_index() ? waves[wave] : 0;
    return above;
}

// Whether this block is the last of so many to get here, in which case it sees all that the others have stored. That
// lets it do what would otherwise take another launch. No block waits for another, so none can hang.
INLINE bool is_last_to_arrive(uint32_t *counter, int blocks) {
    SHARED uint32_t earlier;
    if (blocks == 1) {
        block_barrier_for_memory();
        return true;
    }
    release_to_card();
    block_barrier_for_memory();
    if (thread_index() == 0)
        earlier = count_arrival(counter, (uint32_t)blocks - 1);
    block_barrier_for_memory();
    if (uniform((int)earlier) != blocks - 1)
        return false;
    acquire_from_card();
    return true;
}

// An octet is a lane's eight consecutive values of a row, so that a wave has a group.
enum { OCTET = 8 };
typedef Floats8 Octet;
typedef float AlignedOctet __attribute__((vector_size(sizeof(Octet)), aligned(16)));

// The row's `count` is a multiple of eight. Past it there are zeros.
INLINE Octet load_whole_octet(const float *row, int first, int count) {
    Octet values = {0};
    if (first < count)
        values = *(const AlignedOctet *)(row + (unsigned)first);
    return values;
}

// Several octets from rows of any `count`, with one wait for them all. `firsts` may be past the end.
INLINE void load_octets(int octets, const float *const *rows, const int *firsts, int count, Octet *out) {
    UNROLLED (i, octets)
        out[i] = load_whole_octet(rows[i], firsts[i], count % OCTET ? 0 : count);
    if (count % OCTET == 0)
        return;
    ROLLED for (int k = OCTET - 1; k >= 0; k--)
        UNROLLED (i, octets) {
            const Octet later = out[i];
            const float value = firsts[i] + k < count ? rows[i][firsts[i] + k] : 0;
            out[i] = (Octet){value, later[0], later[1], later[2], later[3], later[4], later[5], later[6]};
        }
}

INLINE Octet load_octet(const float *row, int first, int count) {
    Octet values;
    load_octets(1, &row, &first, count, &values);
    return values;
}

INLINE void store_octet(float *row, int first, int count, Octet values) {
    if (count % OCTET) {
        UNROLLED (i, OCTET)
            if (first + i < count)
                row[first + i] = values[i];
    } else if (first < count) {
        *(AlignedOctet *)(row + (unsigned)first) = values;
    }
}

INLINE float add_squares(Octet values, float sum) {
    UNROLLED (i, OCTET)
        sum = fused(values[i], values[i], sum);
    return sum;
}

INLINE float inverse_rms(float squares, int count, float epsilon) {
    return fast_rsqrt(squares / (float)count + epsilon);
}
