#include "quant/noise.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

void noise_bytes(uint64_t *state, size_t count, void *out) {
    uint64_t local = *state, bits; // a copy, which `out` cannot alias
    size_t at = 0;
    for (; at + sizeof bits <= count; at += sizeof bits) {
        bits = noise_bits(&local);
        memcpy((char *)out + at, &bits, sizeof bits);
    }
    bits = noise_bits(&local);
    memcpy((char *)out + at, &bits, count - at);
    *state = local;
}

static void put_half(uint8_t *at, uint16_t half) {
    memcpy(at, &half, sizeof half);
}

// IQ1_M spreads its scale over the top nibbles of its last four pairs of bytes.
static void spread_half(uint8_t *pairs, uint16_t half) {
    for (int i = 0; i < 4; i++)
        pairs[2 * i + 1] = (uint8_t)((pairs[2 * i + 1] & 15) | half >> 4 * i << 4);
}

void noise_set_scales(WeightType type, float scale, float minimum, uint8_t *block) {
    static const int OFFSETS[WEIGHT_TYPE_LIMIT] = {
        [WEIGHT_Q2_K] = 80, [WEIGHT_Q3_K] = 108, [WEIGHT_Q6_K] = 208, [WEIGHT_IQ1_M] = 48};
    uint8_t *at = block + OFFSETS[type];
    if (type == WEIGHT_F32)
        memcpy(at, &scale, sizeof scale);
    else if (type == WEIGHT_BF16)
        put_half(at, float_to_bf16(scale));
    else if (type == WEIGHT_MXFP4)
        *at = (uint8_t)(float_bits(scale) >> 23); // the exponent alone
    else if (type == WEIGHT_IQ1_M)
        spread_half(at, float_to_f16(scale));
    else
        put_half(at, float_to_f16(scale));
    if (type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1 || type == WEIGHT_Q2_K || type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        put_half(at + 2, float_to_f16(minimum));
}

// Keeps each value's random sign and mantissa, under the exponent of `like`.
static void set_exponents(uint16_t like, uint16_t exponent_mask, int count, uint8_t *halves) {
    for (int i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, halves + 2 * i, sizeof half);
        put_half(halves + 2 * i, (uint16_t)((half & ~exponent_mask) | (like & exponent_mask)));
    }
}

void noise_row(WeightType type, uint64_t seed, int columns, uint8_t *out) {
    // For random bytes under a scale of 1: the minimum that centres the weights, and then their root mean square.
    static const struct {
        float minimum, size;
    } BLOCKS[WEIGHT_TYPE_LIMIT] = {
        [WEIGHT_Q4_0] = {0, 4.6f},      [WEIGHT_Q4_1] = {-7.5f, 4.6f}, [WEIGHT_Q5_0] = {0, 9.2f},
        [WEIGHT_Q5_1] = {-15.5f, 9.2f}, [WEIGHT_Q8_0] = {0, 74},       [WEIGHT_Q4_K] = {7.5f, 258},
        [WEIGHT_Q5_K] = {15.5f, 527},   [WEIGHT_Q6_K] = {0, 1367},
    };
    const size_t bytes = weights_size(type, (size_t)columns), block_bytes = (size_t)weight_type_info(type)->block_bytes;
    const float size = 1 / sqrtf((float)columns);
    noise_bytes(&seed, bytes, out);
    if (type == WEIGHT_F16) {
        set_exponents(float_to_f16(size), 0x7c00, columns, out);
    } else if (type == WEIGHT_BF16) {
        set_exponents(float_to_bf16(size), 0x7f80, columns, out);
    } else {
        const float scale = (noise_bits(&seed) & 1 ? size : -size) / BLOCKS[type].size;
        for (size_t at = 0; at < bytes; at += block_bytes)
            noise_set_scales(type, scale, scale * BLOCKS[type].minimum, out + at);
    }
}
