#include "quant/blocks.h"

#include <string.h>

#include "base/half.h"
#include "quant/blocks_grid.h"

// The GGUF format defines these values. The grid types' are ordered as blocks_grid.c makes their codes.
static const Palette Q3_K = {{-4, -3, -2, -1, 0, 1, 2, 3}, .unit = 1};
static const Palette IQ1 = {{-7, 1, 9, 0, -9, -1, 7, 0}, .unit = 0.125f};
static const Palette IQ2 = {{8, 25, 43, 0, -8, -25, -43, 0}, .unit = 0.125f};
static const Palette IQ3_XXS = {{4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}, .unit = 0.25f};
static const Palette IQ3_S = {{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}, .unit = 1};
static const Palette IQ4 = {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, .unit = 1};
static const Palette MXFP4 = {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, .unit = 1, .bf16_scale = true};

static const WeightTypeInfo TYPES[WEIGHT_TYPE_LIMIT] = {
    [WEIGHT_F32] = {"F32", 1, 4, 0, NULL},
    [WEIGHT_F16] = {"F16", 1, 2, 0, NULL},
    [WEIGHT_BF16] = {"BF16", 1, 2, 0, NULL},
    [WEIGHT_Q4_0] = {"Q4_0", 32, 18, 0, NULL},
    [WEIGHT_Q4_1] = {"Q4_1", 32, 20, 0, NULL},
    [WEIGHT_Q5_0] = {"Q5_0", 32, 22, 0, NULL},
    [WEIGHT_Q5_1] = {"Q5_1", 32, 24, 0, NULL},
    [WEIGHT_Q8_0] = {"Q8_0", 32, 34, 0, NULL},
    [WEIGHT_Q2_K] = {"Q2_K", 256, 84, 16, NULL},
    [WEIGHT_Q3_K] = {"Q3_K", 256, 110, 16, &Q3_K},
    [WEIGHT_Q4_K] = {"Q4_K", 256, 144, 32, NULL},
    [WEIGHT_Q5_K] = {"Q5_K", 256, 176, 32, NULL},
    [WEIGHT_Q6_K] = {"Q6_K", 256, 210, 16, NULL},
    [WEIGHT_IQ1_S] = {"IQ1_S", 256, 50, 16, &IQ1},
    [WEIGHT_IQ1_M] = {"IQ1_M", 256, 56, 16, &IQ1},
    [WEIGHT_IQ2_XXS] = {"IQ2_XXS", 256, 66, 16, &IQ2},
    [WEIGHT_IQ2_XS] = {"IQ2_XS", 256, 74, 16, &IQ2},
    [WEIGHT_IQ2_S] = {"IQ2_S", 256, 82, 16, &IQ2},
    [WEIGHT_IQ3_XXS] = {"IQ3_XXS", 256, 98, 32, &IQ3_XXS},
    [WEIGHT_IQ3_S] = {"IQ3_S", 256, 110, 32, &IQ3_S},
    [WEIGHT_IQ4_XS] = {"IQ4_XS", 256, 136, 32, &IQ4},
    [WEIGHT_IQ4_NL] = {"IQ4_NL", 32, 18, 0, &IQ4},
    [WEIGHT_MXFP4] = {"MXFP4", 32, 17, 0, &MXFP4},
    [9] = {.name = "Q8_1"},
    [15] = {.name = "Q8_K"},
    [24] = {.name = "I8"},
    [25] = {.name = "I16"},
    [26] = {.name = "I32"},
    [27] = {.name = "I64"},
    [28] = {.name = "F64"},
    [34] = {.name = "TQ1_0"},
    [35] = {.name = "TQ2_0"},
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

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, [minimum], [32 fifth bits], 16 bytes of nibbles.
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
}

// In Q2_K and Q3_K, each 32 bytes hold four runs of 32 bit pairs.
static inline void split_pairs(const uint8_t *restrict bytes, uint8_t *restrict codes) {
    for (int half = 0; half < 2; half++, bytes += 32, codes += 128)
        for (int i = 0; i < 32; i++) {
            codes[i] = bytes[i] & 3;
            codes[32 + i] = bytes[i] >> 2 & 3;
            codes[64 + i] = bytes[i] >> 4 & 3;
            codes[96 + i] = bytes[i] >> 6;
        }
}

// Q2_K: 16 bytes of sub-scales and sub-minimums, 64 of bit pairs, scale, minimum.
static void unpack_q2_k(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    memcpy(out->subs, bytes, 16);
    split_pairs(bytes + 16, out->codes);
    out->scale = read_u16(bytes + 80);
    out->minimum = read_u16(bytes + 82);
}

// Q3_K: 32 bytes of third bits, 64 of bit pairs, the sub-scales' 16 nibbles and 16 upper bit pairs, scale.
static void unpack_q3_k(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    split_pairs(bytes + 32, out->codes);
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            out->codes[32 * j + i] |= bytes[i] & (uint8_t)(1 << j) ? 4 : 0;
    for (int j = 0; j < 16; j++)
        out->subs[j] =
            (int8_t)(((bytes[96 + j % 8] >> j / 8 * 4 & 15) | (bytes[104 + j % 4] >> j / 4 * 2 & 3) << 4) - 32);
    out->scale = read_u16(bytes + 108);
}

// IQ4_XS: scale, the sub-scales' 8 upper bit pairs and 8 nibbles, and 16 bytes of nibbles for each sub-block.
static void unpack_iq4_xs(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    out->scale = read_u16(bytes);
    for (int j = 0; j < 8; j++) {
        out->subs[j] = (int8_t)(((bytes[4 + j / 2] >> j % 2 * 4 & 15) | (read_u16(bytes + 2) >> 2 * j & 3) << 4) - 32);
        split_nibbles(bytes + 8 + 16 * j, 16, out->codes + 32 * j);
    }
}

// MXFP4: a byte e, for a scale of 2^(e - 128), and 16 bytes of nibbles. BF16 holds the two smallest as subnormals.
static void unpack_mxfp4(const uint8_t *restrict bytes, BlockCodes *restrict out) {
    out->scale = (uint16_t)(bytes[0] < 2 ? 0x20 << bytes[0] : (bytes[0] - 1) << 7);
    split_nibbles(bytes + 1, 16, out->codes);
}

void block_unpack(WeightType type, const void *block, BlockCodes *out) {
    static void (*const UNPACK[WEIGHT_TYPE_LIMIT])(const uint8_t *, BlockCodes *) = {
        [WEIGHT_Q8_0] = unpack_q8_0,       [WEIGHT_Q2_K] = unpack_q2_k,     [WEIGHT_Q3_K] = unpack_q3_k,
        [WEIGHT_Q6_K] = unpack_q6_k,       [WEIGHT_IQ1_S] = unpack_iq1_s,   [WEIGHT_IQ1_M] = unpack_iq1_m,
        [WEIGHT_IQ2_XXS] = unpack_iq2_xxs, [WEIGHT_IQ2_XS] = unpack_iq2_xs, [WEIGHT_IQ2_S] = unpack_iq2_s,
        [WEIGHT_IQ3_XXS] = unpack_iq3_xxs, [WEIGHT_IQ3_S] = unpack_iq3_s,   [WEIGHT_IQ4_XS] = unpack_iq4_xs,
        [WEIGHT_MXFP4] = unpack_mxfp4,
    };
    out->minimum = 0;
    if (UNPACK[type])
        UNPACK[type](block, out);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        unpack_q4_k(block, type == WEIGHT_Q5_K, out);
    else
        unpack_small(block, type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1, type == WEIGHT_Q5_0 || type == WEIGHT_Q5_1,
                     out);
}

// Without dividing by a variable, which would take longer than all the rest.
static inline int sub_block_of(const WeightTypeInfo *info, int weight) {
    return info->sub_block_weights == 16 ? weight / 16 : weight / 32;
}

static void look_up_floats(const WeightTypeInfo *info, const BlockCodes *block, float *out) {
    const Palette *palette = info->palette;
    const float scale = (palette->bf16_scale ? bf16_to_float : f16_to_float)(block->scale) * palette->unit;
    for (int i = 0; i < info->block_weights; i++) {
        const int sub = info->sub_block_weights ? block->subs[sub_block_of(info, i)] : 1;
        out[i] = scale * (float)sub * (float)palette->values[block->codes[i]];
    }
}

void block_codes_to_floats(WeightType type, const BlockCodes *block, float *out) {
    if (TYPES[type].palette) {
        look_up_floats(&TYPES[type], block, out);
        return;
    }
    const float scale = f16_to_float(block->scale), minimum = f16_to_float(block->minimum);
    const int centre = type == WEIGHT_Q4_0 ? 8 : type == WEIGHT_Q5_0 ? 16 : type == WEIGHT_Q8_0 ? 128 : 0;
    for (int i = 0; i < TYPES[type].block_weights; i++) {
        const int code = block->codes[i], sub_block = sub_block_of(&TYPES[type], i);
        const int8_t *sub = &block->subs[sub_block];
        if (type == WEIGHT_Q6_K)
            out[i] = scale * (float)*sub * (float)(code - 32);
        else if (type == WEIGHT_Q2_K)
            out[i] = scale * (float)(*sub & 15) * (float)code - minimum * (float)((uint8_t)*sub >> 4);
        else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
            out[i] = scale * (float)*sub * (float)code - minimum * (float)sub[8];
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
