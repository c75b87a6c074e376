// Reads a group of packed integer weights (abi.h): its codes as bytes, and what scales them.
#pragma once

#include "device/gpu/kernels/math.h"
#include "quant/fold.h"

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

// Centred codes go to the top of their bytes, where two's complement gives them their sign for nothing.
INLINE int code_shift(Scheme scheme) {
    return scheme.minimums || scheme.indexed ? 0 : 8 - scheme.bits;
}

// What one step of an unpacked code is worth, under a scale of 1.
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
INLINE uint32_t unpack_word(Scheme scheme, Lookup lookup, Planes planes, int strip, int h) {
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

// One output's factors for a group, as they are loaded. ready_scales may then change what the fields mean.
typedef struct {
    Words4 words[2];  // the header's chunks
    uint32_t factors; // as group_factors gives them
} Scales;

INLINE Scales load_scales(Scheme scheme, const uint8_t *group, int output) {
    Scales scales = {.words = {load_header(scheme, group, output)}};
    if (scheme.sub_scales)
        scales.factors = group_factors(scheme, group, scales.words[0], output);
    else if (scheme.minimums)
        scales.words[1] = load_chunk(group, 1, output);
    return scales;
}

// `words` become the lines, and `factors` the bits of the unit.
INLINE Scales fold_scales(Scheme scheme, Lookup lookup, Scales scales) {
    int subs[16] = {0};
    if (scheme.minimums) {
        const uint64_t minimums = sub_minimums(scheme, scales.words[0], 0);
        Words4 bytes = {scales.words[0][1] & 0x3f3f3f3f, scales.words[0][2] & 0x3f3f3f3f, (uint32_t)minimums,
                        (uint32_t)(minimums >> 32)};
        SETTLE(bytes); // a whole byte becomes a float in one instruction
        UNROLLED (i, 16)
            subs[i] = (uint8_t)(bytes[i / 4] >> 8 * (i % 4));
    } else {
        UNROLLED (i, GROUP_STRIPS << scheme.half_strips)
            subs[i] = sub_scale(scheme, scales.words[0], i);
    }
    const float scale = half_of_word(scales.factors, 0);
    const Fold fold = scheme.minimums ? fold_with_minimums(scheme.bits, subs, scale, half_of_word(scales.factors, 1))
                                      : fold_centred(scheme.half_strips, subs, scale * code_unit(scheme, lookup));
    UNROLLED (strip, GROUP_STRIPS)
        scales.words[strip / 4][strip % 4] = fold.lines[strip];
    scales.factors = float_bits(fold.unit);
    return scales;
}

// The first words become a byte for each sub-scale, then the float scale, and the float minimum negated. The second
// become the sub-minimums, as f16.
INLINE Scales widen_six_bit_scales(Scheme scheme, Scales scales) {
    const Words4 header = scales.words[0];
    const uint64_t minimums = sub_minimums(scheme, header, 0);
    scales.words[0] = (Words4){header[1] & 0x3f3f3f3f, header[2] & 0x3f3f3f3f, float_bits(half_of_word(header[0], 0)),
                               float_bits(-half_of_word(header[0], 1))};
    UNROLLED (i, 4)
        scales.words[1][i] =
            pack_halves((float)(uint8_t)(minimums >> 16 * i), (float)(uint8_t)(minimums >> (16 * i + 8)));
    return scales;
}

// Does once for a group what every tile of rows would otherwise repeat.
INLINE Scales ready_scales(Format format, Lookup lookup, Scales scales) {
    const Scheme scheme = scheme_of(format.layout);
    return format.folds               ? fold_scales(scheme, lookup, scales)
           : has_six_bit_subs(scheme) ? widen_six_bit_scales(scheme, scales)
                                      : scales;
}

// Word (strip, h, t) through the strip's line. Its codes go two at a time, each in 16 bits.
INLINE uint32_t fold_word(Scheme scheme, Lookup lookup, Planes planes, uint32_t line, int strip, int h) {
    const uint32_t codes = unpack_word(scheme, lookup, planes, strip, h);
    const int16_t slope = (int16_t)(scheme.minimums || !h ? line : line >> 16);
    const int16_t intercept = (int16_t)(scheme.minimums ? line >> 16 : FOLD_ROUNDING);
#ifdef __AMDGCN__
    typedef int16_t Pair __attribute__((vector_size(4)));
    const Pair even = scheme.minimums ? (Pair)(codes & 0x00ff00ff) : (Pair)codes << 8 >> 8;
    Pair odd = scheme.minimums ? (Pair)(codes >> 8 & 0x00ff00ff) : (Pair)codes >> 8;
    if (scheme.minimums && scheme.bits == 4 && h) // the top nibbles need no mask
        odd = (Pair)((uint16_t __attribute__((vector_size(4))))planes.wide[0][strip % 4] >> 12);
    return look_up_bytes((Words2){(uint32_t)(even * slope + intercept), (uint32_t)(odd * slope + intercept)},
                         0x07030501);
#else
    // With codes and results both made positive, one 32-bit product holds two, and neither borrows from the other.
    const uint32_t positive = scheme.minimums ? codes : codes ^ 0x80808080;
    const uint32_t both = (uint32_t)(intercept + 0x8000 - (scheme.minimums ? 0 : 128 * slope)) * 0x10001U;
    const uint32_t even = (positive & 0x00ff00ff) * (uint32_t)slope + both;
    const uint32_t odd = (positive >> 8 & 0x00ff00ff) * (uint32_t)slope + both;
    return look_up_bytes((Words2){even, odd}, 0x07030501) ^ 0x80808080;
#endif
}

// Word (strip, h, t) as a matmul takes it. `line` is the strip's, if the format folds.
INLINE uint32_t code_word(Format format, Lookup lookup, Planes planes, uint32_t line, int strip, int h) {
    const Scheme scheme = scheme_of(format.layout);
    return format.folds ? fold_word(scheme, lookup, planes, line, strip, h)
                        : unpack_word(scheme, lookup, planes, strip, h);
}
