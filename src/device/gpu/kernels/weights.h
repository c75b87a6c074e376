// Reads a group of packed integer weights (abi.h) into operands.
#pragma once

#include "device/gpu/kernels/math.h"

// What a lane holds of one panel's group.
typedef struct {
    Words4 header[LANE_ITEMS];
    Words2 high[2][LANE_ITEMS][HALF_WORDS];
    Words4 low[2][LANE_ITEMS][HALF_WORDS][2];
} Packed;

INLINE Words4 load_chunk(const uint8_t *chunks, int chunk, int output) {
    return *(const Words4 *)(chunks + (unsigned)(chunk * CHUNK_BYTES + output * 16));
}

INLINE Words2 load_high_bits(Scheme scheme, const uint8_t *group, int half, int t, int output) {
    const void *words = __builtin_assume_aligned(group + header_chunks(scheme) * CHUNK_BYTES, 16);
    const unsigned index = (unsigned)((half * PANEL_OUTPUTS + output) * 4 + t);
    return scheme.bits == 6 ? ((const Words2 *)words)[index]
                            : (Words2){scheme.bits == 5 ? ((const uint32_t *)words)[index] : 0};
}

INLINE Words4 load_low_bits(Scheme scheme, const uint8_t *group, int half, int t, int h, int output) {
    const int chunk = scheme.bits == 8 ? (half * 4 + t) * 2 + h : half * 4 + t;
    return load_chunk(group + (header_chunks(scheme) + high_chunks(scheme)) * CHUNK_BYTES, chunk, output);
}

// The header comes with the first half.
INLINE void load_half(Scheme scheme, const uint8_t *group, int half, Packed *packed) {
    UNROLLED (item, LANE_ITEMS) {
        if (half == 0)
            packed->header[item] = load_chunk(group, 0, lane_column(item));
        UNROLLED (w, HALF_WORDS) {
            const int t = lane_part() * HALF_WORDS + w;
            packed->high[half][item][w] = load_high_bits(scheme, group, half, t, lane_column(item));
            UNROLLED (h, scheme.bits == 8 ? 2 : 1)
                packed->low[half][item][w][h] = load_low_bits(scheme, group, half, t, h, lane_column(item));
        }
    }
}

// Centred codes go to the top of their bytes, where two's complement gives them their sign for nothing.
INLINE int code_shift(Scheme scheme) {
    return scheme.minimums ? 0 : 8 - scheme.bits;
}

INLINE uint32_t move_bits(uint32_t word, int from, int to, int count) {
    return (to > from ? word << (to - from) : word >> (from - to)) & (((1U << count) - 1) << to) * 0x01010101U;
}

// Word (strip, h, t) of codes, from that t's low and high bits for the strip's half (and h).
INLINE uint32_t unfold_word(Scheme scheme, Words4 low, Words2 high, int strip, int h) {
    ASSUME(scheme.bits <= 8);
    const int s = strip % 4, up = code_shift(scheme);
    if (scheme.bits == 8)
        return low[s];
    const uint32_t nibbles = move_bits(low[s], 4 * h, up, 4);
    if (scheme.bits == 5)
        return nibbles | move_bits(high[0], 2 * s + h, 4 + up, 1);
    return scheme.bits == 6 ? nibbles | move_bits(high[s / 2], 4 * (s % 2) + 2 * h, 4 + up, 2) : nibbles;
}

INLINE Operand unfold_strip(Scheme scheme, const Packed *packed, int strip) {
    Operand codes = {0};
    UNROLLED (item, LANE_ITEMS)
        UNROLLED (word, PART_WORDS) {
            const int w = word % HALF_WORDS, h = word / HALF_WORDS;
            const Words2 high = packed->high[strip / 4][item][w];
            codes.items[item][word] =
                unfold_word(scheme, packed->low[strip / 4][item][w][scheme.bits == 8 ? h : 0], high, strip, h);
        }
    return codes;
}

// For each strip with minimums, or else for each half of one.
INLINE int sub_scale(Scheme scheme, Words4 header, int index) {
    if (scheme.minimums)
        return (int)(header[1 + index / 4] >> 8 * (index % 4) & 63);
    return (int8_t)(header[index / 4] >> 8 * (index % 4));
}

// A byte for each strip.
INLINE uint64_t sub_minimums(Words4 header) {
    const uint32_t last = move_bits(header[1], 6, 0, 2) | move_bits(header[2], 6, 2, 2) | move_bits(header[3], 6, 4, 2);
    return (header[3] & 0x3f3f3f3f) | (uint64_t)last << 32;
}

INLINE float group_scale(Scheme scheme, const uint8_t *group, Words4 header, int output) {
    const uint16_t *after = (const uint16_t *)(group + group_bytes(scheme)) - PANEL_OUTPUTS;
    return scheme.minimums ? half_of_word(header[0], 0) : half_to_float(after[output]);
}

// From a header chunk of eight f16.
INLINE float strip_factor(Words4 header, int strip) {
    return half_of_word(header[strip / 2], strip % 2);
}
