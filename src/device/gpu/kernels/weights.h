// Reads a group of packed integer weights (abi.h) into operands.
#pragma once

#include "device/gpu/kernels/math.h"

// A Palette, in registers.
typedef struct {
    Words2 first, last; // eight values each
    float unit;
    bool bf16_scale;
} Lookup;

INLINE Lookup lookup_of(Palette palette) {
    Words4 words;
    __builtin_memcpy(&words, palette.values, sizeof words);
    return (Lookup){{words[0], words[1]}, {words[2], words[3]}, palette.unit, palette.bf16_scale};
}

// One output's codes for one t of half a group. Only the planes that the layout has are ever in registers.
typedef struct {
    uint32_t singles;
    Words2 pairs;
    Words4 wide[2]; // nibbles; or bytes, for each h
} Planes;

// What a lane holds of one panel's group.
typedef struct {
    Words4 header[LANE_ITEMS];
    Planes planes[2][LANE_ITEMS][HALF_WORDS];
} Packed;

INLINE Words4 load_chunk(const uint8_t *chunks, int chunk, int output) {
    return *(const Words4 *)(chunks + (unsigned)(chunk * CHUNK_BYTES + output * 16));
}

INLINE Words4 load_header(Scheme scheme, const uint8_t *group, int output) {
    if (header_size(scheme) >= 16)
        return load_chunk(group, 0, output);
    const Words2 words = ((const Words2 *)group)[(unsigned)output];
    return (Words4){words[0], words[1]};
}

INLINE Planes load_planes(Scheme scheme, const uint8_t *group, int half, int t, int output) {
    const unsigned index = (unsigned)((half * PANEL_OUTPUTS + output) * 4 + t);
    const uint8_t *aligned = __builtin_assume_aligned(group, 16);
    const int chunks = scheme.bits / 4;
    Planes planes = {0};
    if (scheme.bits & 1)
        planes.singles = ((const uint32_t *)(aligned + plane_offset(scheme, 1)))[index];
    if (scheme.bits & 2)
        planes.pairs = ((const Words2 *)(aligned + plane_offset(scheme, 2)))[index];
    UNROLLED (h, 2)
        if (h < chunks)
            planes.wide[h] = load_chunk(group + plane_offset(scheme, 4), (half * 4 + t) * chunks + h, output);
    return planes;
}

// The header comes with the first half.
INLINE void load_half(Scheme scheme, const uint8_t *group, int half, Packed *packed) {
    UNROLLED (item, LANE_ITEMS) {
        if (half == 0)
            packed->header[item] = load_header(scheme, group, lane_column(item));
        UNROLLED (w, HALF_WORDS)
            packed->planes[half][item][w] =
                load_planes(scheme, group, half, lane_part() * HALF_WORDS + w, lane_column(item));
    }
}

// Centred codes go to the top of their bytes, where two's complement gives them their sign for nothing.
INLINE int code_shift(Scheme scheme) {
    return scheme.minimums || scheme.indexed ? 0 : 8 - scheme.bits;
}

// What one step of an unfolded code is worth, under a scale of 1.
INLINE float code_unit(Scheme scheme, Lookup lookup) {
    return scheme.indexed ? lookup.unit : 1.0f / (float)(1 << code_shift(scheme));
}

INLINE uint32_t move_bits(uint32_t word, int from, int to, int count) {
    return (to > from ? word << (to - from) : word >> (from - to)) & (((1U << count) - 1) << to) * 0x01010101U;
}

// The hardware's tables have eight entries, so the top bit of a nibble chooses between two results.
INLINE uint32_t look_up_nibbles(Lookup lookup, uint32_t word, int h) {
    const uint32_t low_bits = move_bits(word, 4 * h, 0, 3);
    const Words2 both = {look_up_bytes(lookup.first, low_bits), look_up_bytes(lookup.last, low_bits)};
    return look_up_bytes(both, 0x03020100 | move_bits(word, 4 * h + 3, 2, 1));
}

// Word (strip, h, t) as signed bytes, from that t's planes for the strip's half.
INLINE uint32_t unfold_word(Scheme scheme, Lookup lookup, Planes planes, int strip, int h) {
    ASSUME(scheme.bits <= 8);
    const int s = strip % 4, up = code_shift(scheme);
    if (scheme.bits == 8)
        return h ? planes.wide[1][s] : planes.wide[0][s];
    if (scheme.indexed && scheme.bits == 4)
        return look_up_nibbles(lookup, planes.wide[0][s], h);
    uint32_t codes = 0;
    if (scheme.bits & 4)
        codes |= move_bits(planes.wide[0][s], 4 * h, up, 4);
    if (scheme.bits & 2)
        codes |= move_bits(planes.pairs[s / 2], 4 * (s % 2) + 2 * h, (scheme.bits & 4) + up, 2);
    if (scheme.bits & 1)
        codes |= move_bits(planes.singles, 2 * s + h, (scheme.bits & 6) + up, 1);
    return scheme.indexed ? look_up_bytes(lookup.first, codes) : codes;
}

INLINE Operand unfold_strip(Scheme scheme, Lookup lookup, const Packed *packed, int strip) {
    Operand codes = {0};
    UNROLLED (item, LANE_ITEMS)
        UNROLLED (word, PART_WORDS)
            codes.items[item][word] = unfold_word(scheme, lookup, packed->planes[strip / 4][item][word % HALF_WORDS],
                                                  strip, word / HALF_WORDS);
    return codes;
}

// The sub-scale of a strip, or of half of one.
INLINE int sub_scale(Scheme scheme, Words4 header, int index) {
    if (has_six_bit_subs(scheme))
        return (int)(header[1 + index / 4] >> 8 * (index % 4) & 63);
    const uint32_t byte = header[index / 4] >> 8 * (index % 4);
    return scheme.minimums ? (int)(byte & 15) : (int8_t)byte;
}

// A byte for each strip: the sub-minimum of its half h.
INLINE uint64_t sub_minimums(Scheme scheme, Words4 header, int h) {
    if (scheme.half_strips) {
        const uint32_t own_bytes = 0x06040200U + 0x01010101U * (uint32_t)h;
        const uint32_t first = move_bits(look_up_bytes((Words2){header[0], header[1]}, own_bytes), 4, 0, 4);
        return first | (uint64_t)move_bits(look_up_bytes((Words2){header[2], header[3]}, own_bytes), 4, 0, 4) << 32;
    }
    const uint32_t last = move_bits(header[1], 6, 0, 2) | move_bits(header[2], 6, 2, 2) | move_bits(header[3], 6, 4, 2);
    return (header[3] & 0x3f3f3f3f) | (uint64_t)last << 32;
}

// The f16 scale, and above it the minimum if there is one.
INLINE uint32_t group_factors(Scheme scheme, const uint8_t *group, Words4 header, int output) {
    const void *trailer = group + trailer_offset(scheme);
    if (has_six_bit_subs(scheme))
        return header[0];
    return scheme.minimums ? ((const uint32_t *)trailer)[output] : ((const uint16_t *)trailer)[output];
}

// A strip's scale or minimum, from a chunk of the header that holds eight.
INLINE float strip_factor(Scheme scheme, Lookup lookup, Words4 header, int strip) {
    const uint32_t word = header[strip / 2];
    return scheme.indexed && lookup.bf16_scale ? bf16_to_float((uint16_t)(word >> 16 * (strip % 2)))
                                               : half_of_word(word, strip % 2);
}
