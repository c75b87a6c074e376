#include "format/blocks.h"

#include <string.h>

#include "base/half.h"

static const WeightTypeInfo TYPES[WEIGHT_TYPE_LIMIT] = {
    [WEIGHT_F32] = {"F32", 1, 4},
    [WEIGHT_F16] = {"F16", 1, 2},
    [WEIGHT_BF16] = {"BF16", 1, 2},
    [WEIGHT_Q4_0] = {"Q4_0", 32, 18},
    [WEIGHT_Q4_1] = {"Q4_1", 32, 20},
    [WEIGHT_Q5_0] = {"Q5_0", 32, 22},
    [WEIGHT_Q5_1] = {"Q5_1", 32, 24},
    [WEIGHT_Q8_0] = {"Q8_0", 32, 34},
    [WEIGHT_Q4_K] = {"Q4_K", 256, 144},
    [WEIGHT_Q5_K] = {"Q5_K", 256, 176},
    [WEIGHT_Q6_K] = {"Q6_K", 256, 210},
    [9] = {.name = "Q8_1"},
    [10] = {.name = "Q2_K"},
    [11] = {.name = "Q3_K"},
    [15] = {.name = "Q8_K"},
    [16] = {.name = "IQ2_XXS"},
    [17] = {.name = "IQ2_XS"},
    [18] = {.name = "IQ3_XXS"},
    [19] = {.name = "IQ1_S"},
    [20] = {.name = "IQ4_NL"},
    [21] = {.name = "IQ3_S"},
    [22] = {.name = "IQ2_S"},
    [23] = {.name = "IQ4_XS"},
    [24] = {.name = "I8"},
    [25] = {.name = "I16"},
    [26] = {.name = "I32"},
    [27] = {.name = "I64"},
    [28] = {.name = "F64"},
    [29] = {.name = "IQ1_M"},
    [34] = {.name = "TQ1_0"},
    [35] = {.name = "TQ2_0"},
    [39] = {.name = "MXFP4"},
    [40] = {.name = "NVFP4"},
    [41] = {.name = "Q1_0"},
    [42] = {.name = "Q2_0"},
    [43] = {.name = "F8_E4M3"},
};

const WeightTypeInfo *weight_type_info(uint32_t id) {
    return id < WEIGHT_TYPE_LIMIT && TYPES[id].name ? &TYPES[id] : NULL;
}

size_t weights_size(WeightType type, size_t count) {
    return count / (size_t)TYPES[type].block_weights * (size_t)TYPES[type].block_bytes;
}

static uint16_t read_u16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// `count` bytes hold a run of that many codes in their low halves, and the next run in their high halves.
static inline void split_nibbles(const uint8_t *restrict bytes, int count, uint8_t *restrict codes) {
    for (int i = 0; i < count; i++) {
        codes[i] = bytes[i] & 15;
        codes[count + i] = bytes[i] >> 4;
    }
}

// Q4_0, Q4_1, Q5_0 and Q5_1: scale, [minimum], [32 fifth bits], 16 bytes of nibbles.
static void unpack_small(const uint8_t *bytes, bool has_minimum, bool has_fifth_bits, BlockCodes *out) {
    const uint8_t *fifth_bits = bytes + (has_minimum ? 4 : 2);
    out->scale = read_u16(bytes);
    out->minimum = has_minimum ? read_u16(bytes + 2) : 0;
    split_nibbles(fifth_bits + (has_fifth_bits ? 4 : 0), 16, out->codes);
    for (int i = 0; has_fifth_bits && i < 32; i++)
        out->codes[i] |= (fifth_bits[i / 8] >> (i % 8) & 1) << 4;
}

static void unpack_q8_0(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    out->scale = read_u16(bytes);
    out->minimum = 0;
    for (int i = 0; i < 32; i++)
        out->codes[i] = bytes[2 + i] ^ 0x80;
}

// Q4_K and Q5_K: scale, minimum, 12 bytes of 6-bit sub-scales and sub-minimums, [32 bytes of fifth bits], nibbles.
static void unpack_q4_k(const uint8_t *restrict bytes, bool has_fifth_bits, BlockCodes *restrict out) {
    const uint8_t *subs = bytes + 4, *fifth_bits = bytes + 16, *nibbles = fifth_bits + (has_fifth_bits ? 32 : 0);
    out->scale = read_u16(bytes);
    out->minimum = read_u16(bytes + 2);
    for (int j = 0; j < 4; j++) {
        out->subs[j] = (int8_t)(subs[j] & 63);
        out->subs[8 + j] = (int8_t)(subs[4 + j] & 63);
        out->subs[4 + j] = (int8_t)((subs[8 + j] & 15) | (subs[j] >> 6) << 4);
        out->subs[12 + j] = (int8_t)(subs[8 + j] >> 4 | (subs[4 + j] >> 6) << 4);
    }
    for (int pair = 0; pair < 4; pair++)
        split_nibbles(nibbles + 32 * pair, 32, out->codes + 64 * pair);
    for (int j = 0; has_fifth_bits && j < 8; j++)
        for (int i = 0; i < 32; i++)
            out->codes[32 * j + i] |= fifth_bits[i] & (uint8_t)(1 << j) ? 16 : 0;
}

// Q6_K: 128 bytes of nibbles, 64 of upper bit pairs, 16 sub-scales, scale. Each half of the block stands alone.
static void unpack_q6_k(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    for (int half = 0; half < 2; half++) {
        const uint8_t *upper = bytes + 128 + 32 * half;
        uint8_t *codes = out->codes + 128 * half;
        split_nibbles(bytes + 64 * half, 64, codes);
        for (int i = 0; i < 32; i++) {
            codes[i] |= upper[i] << 4 & 48;
            codes[32 + i] |= upper[i] << 2 & 48;
            codes[64 + i] |= upper[i] & 48;
            codes[96 + i] |= upper[i] >> 2 & 48;
        }
    }
    memcpy(out->subs, bytes + 192, 16);
    out->scale = read_u16(bytes + 208);
    out->minimum = 0;
}

void block_unpack(WeightType type, const void *block, BlockCodes *out) {
    if (type == WEIGHT_Q8_0)
        unpack_q8_0(block, out);
    else if (type == WEIGHT_Q6_K)
        unpack_q6_k(block, out);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        unpack_q4_k(block, type == WEIGHT_Q5_K, out);
    else
        unpack_small(block, type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1, type == WEIGHT_Q5_0 || type == WEIGHT_Q5_1,
                     out);
}

void block_codes_to_floats(WeightType type, const BlockCodes *block, float *out) {
    const float scale = f16_to_float(block->scale), minimum = f16_to_float(block->minimum);
    const int centre = type == WEIGHT_Q4_0 ? 8 : type == WEIGHT_Q5_0 ? 16 : type == WEIGHT_Q8_0 ? 128 : 0;
    for (int i = 0; i < TYPES[type].block_weights; i++) {
        const int code = block->codes[i], sub_block = i / (type == WEIGHT_Q6_K ? 16 : 32);
        if (type == WEIGHT_Q6_K)
            out[i] = scale * (float)block->subs[sub_block] * (float)(code - 32);
        else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
            out[i] = scale * (float)block->subs[sub_block] * (float)code - minimum * (float)block->subs[8 + sub_block];
        else
            out[i] = centre ? scale * (float)(code - centre) : scale * (float)code + minimum;
    }
}

// Whole runs have a constant length, so the compiler vectorises them.
static inline void widen_halves(float (*widen)(uint16_t), const uint8_t *restrict bytes, size_t count,
                                float *restrict out) {
    enum { RUN = 32 };
    for (; count >= RUN; count -= RUN, bytes += 2 * RUN, out += RUN)
        for (int i = 0; i < RUN; i++)
            out[i] = widen(read_u16(bytes + 2 * i));
    for (size_t i = 0; i < count; i++)
        out[i] = widen(read_u16(bytes + 2 * i));
}

void weights_to_floats(WeightType type, const void *weights, size_t count, float *out) {
    const uint8_t *bytes = weights;
    if (type == WEIGHT_F32) {
        memcpy(out, bytes, count * sizeof *out);
    } else if (type == WEIGHT_F16) {
        widen_halves(f16_to_float, bytes, count, out);
    } else if (type == WEIGHT_BF16) {
        widen_halves(bf16_to_float, bytes, count, out);
    } else {
        for (size_t i = 0; i < count; i += (size_t)TYPES[type].block_weights, bytes += TYPES[type].block_bytes) {
            BlockCodes block;
            block_unpack(type, bytes, &block);
            block_codes_to_floats(type, &block, out + i);
        }
    }
}
