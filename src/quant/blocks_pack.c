// Puts a block's bit fields together. blocks.c, which takes them apart, describes each layout.
#include <string.h>

#include "quant/blocks.h"

static uint8_t *put_u16(uint8_t *bytes, uint16_t value) {
    memcpy(bytes, &value, sizeof value);
    return bytes + sizeof value;
}

static inline void join_nibbles(const uint8_t *restrict codes, int count, uint8_t *restrict bytes) {
    for (int i = 0; i < count; i++)
        bytes[i] = (uint8_t)((codes[i] & 15) | codes[count + i] << 4);
}

static void pack_small(const BlockCodes *block, bool has_minimum, bool has_fifth_bits, uint8_t *bytes) {
    bytes = put_u16(bytes, block->scale);
    if (has_minimum)
        bytes = put_u16(bytes, block->minimum);
    if (has_fifth_bits) {
        uint32_t bits = 0;
        for (int i = 0; i < 32; i++)
            bits |= (uint32_t)(block->codes[i] >> 4) << i;
        memcpy(bytes, &bits, sizeof bits);
        bytes += sizeof bits;
    }
    join_nibbles(block->codes, 16, bytes);
}

static void pack_q4_k(const BlockCodes *restrict block, bool has_fifth_bits, uint8_t *restrict bytes) {
    uint8_t *subs = put_u16(put_u16(bytes, block->scale), block->minimum);
    uint8_t *fifth_bits = subs + 12, *nibbles = fifth_bits + (has_fifth_bits ? 32 : 0);
    const uint8_t *scales = (const uint8_t *)block->subs, *minimums = scales + 8;
    for (int j = 0; j < 4; j++) {
        subs[j] = (uint8_t)(scales[j] | (scales[4 + j] >> 4) << 6);
        subs[4 + j] = (uint8_t)(minimums[j] | (minimums[4 + j] >> 4) << 6);
        subs[8 + j] = (uint8_t)((scales[4 + j] & 15) | minimums[4 + j] << 4);
    }
    for (int pair = 0; pair < 4; pair++)
        join_nibbles(block->codes + 64 * pair, 32, nibbles + 32 * pair);
    if (!has_fifth_bits)
        return;
    memset(fifth_bits, 0, 32);
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            fifth_bits[i] |= block->codes[32 * j + i] & 16 ? (uint8_t)(1 << j) : 0;
}

static void pack_q6_k(const BlockCodes *restrict block, uint8_t *restrict bytes) {
    for (int half = 0; half < 2; half++) {
        const uint8_t *codes = block->codes + 128 * half;
        join_nibbles(codes, 64, bytes + 64 * half);
        for (int i = 0; i < 32; i++)
            bytes[128 + 32 * half + i] =
                (uint8_t)(codes[i] >> 4 | (codes[32 + i] & 48) >> 2 | (codes[64 + i] & 48) | (codes[96 + i] & 48) << 2);
    }
    memcpy(bytes + 192, block->subs, 16);
    put_u16(bytes + 208, block->scale);
}

void block_pack(WeightType type, const BlockCodes *block, void *out) {
    if (type == WEIGHT_Q6_K)
        pack_q6_k(block, out);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        pack_q4_k(block, type == WEIGHT_Q5_K, out);
    else
        pack_small(block, type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1, type == WEIGHT_Q5_0 || type == WEIGHT_Q5_1, out);
}
