#include "device/gpu/pack.h"

#include <string.h>

#include "base/sizes.h"

static uint8_t *chunk_at(uint8_t *group, int chunk, int output) {
    return group + chunk * CHUNK_BYTES + output * 16;
}

// `words` is [strip, h, t], for the four strips of this half.
static void pack_planes(Scheme scheme, uint32_t words[4][2][4], int half, int t, int output, uint8_t *group) {
    const uint32_t sign = scheme.minimums || scheme.indexed ? 0 : 0x01010101U << (scheme.bits - 1);
    uint32_t singles = 0, pairs[2] = {0}, wide[2][4] = {0};
    for (int s = 0; s < 4; s++)
        for (int h = 0; h < 2; h++) {
            const uint32_t word = words[s][h][t] ^ sign;
            if (scheme.bits == 8)
                wide[h][s] = word;
            if (scheme.bits & 4)
                wide[0][s] |= (word & 0x0f0f0f0f) << 4 * h;
            if (scheme.bits & 2)
                pairs[s / 2] |= (word >> (scheme.bits & 4) & 0x03030303) << (4 * (s % 2) + 2 * h);
            if (scheme.bits & 1)
                singles |= (word >> (scheme.bits & 6) & 0x01010101) << (2 * s + h);
        }
    const int index = (half * PANEL_OUTPUTS + output) * 4 + t, chunks = scheme.bits / 4;
    if (scheme.bits & 1)
        memcpy(group + plane_offset(scheme, 1) + index * sizeof singles, &singles, sizeof singles);
    if (scheme.bits & 2)
        memcpy(group + plane_offset(scheme, 2) + index * sizeof pairs, pairs, sizeof pairs);
    for (int h = 0; h < chunks; h++)
        memcpy(chunk_at(group + plane_offset(scheme, 4), (half * 4 + t) * chunks + h, output), wide[h], 16);
}

static void pack_sub_scales(Scheme scheme, const BlockCodes *block, int output, uint8_t *group) {
    const uint32_t factors = block->scale | (uint32_t)block->minimum << 16;
    if (!has_six_bit_subs(scheme)) {
        memcpy(group + output * header_size(scheme), block->subs, (size_t)header_size(scheme));
        memcpy(group + trailer_offset(scheme) + output * trailer_size(scheme), &factors, (size_t)trailer_size(scheme));
        return;
    }
    uint32_t subs[4], header[4] = {factors};
    memcpy(subs, block->subs, sizeof subs);
    for (int i = 0; i < 3; i++)
        header[1 + i] = subs[i] | (subs[3] << (6 - 2 * i) & 0xc0c0c0c0);
    memcpy(chunk_at(group, 0, output), header, sizeof header);
}

static void pack_integers(WeightType type, const uint8_t *blocks, int count, int output, uint8_t *group) {
    const Scheme scheme = scheme_of(layout_of(type));
    const WeightTypeInfo *info = weight_type_info(type);
    uint32_t words[GROUP_STRIPS][2][4] = {0};
    for (int i = 0; i < count / info->block_weights; i++) {
        BlockCodes block;
        block_unpack(type, blocks + i * info->block_bytes, &block);
        memcpy(words[i], block.codes, (size_t)info->block_weights);
        if (scheme.sub_scales)
            pack_sub_scales(scheme, &block, output, group);
        for (int chunk = 0; !scheme.sub_scales && chunk < header_size(scheme) / 16; chunk++)
            memcpy(chunk_at(group, chunk, output) + 2 * i, chunk ? &block.minimum : &block.scale, 2);
    }
    for (int half = 0; half < 2; half++)
        for (int t = 0; t < 4; t++)
            pack_planes(scheme, words + 4 * half, half, t, output, group);
}

static void pack_floats(const uint8_t *values, size_t bytes, size_t run, int output, uint8_t *group) {
    for (size_t at = 0; at < bytes; at += run)
        memcpy(group + at * PANEL_OUTPUTS + output * run, values + at, MIN(run, bytes - at));
}

void gpu_pack_row(WeightType type, int columns, const void *blocks, int output, uint8_t *panel) {
    const Scheme scheme = scheme_of(layout_of(type));
    for (int column = 0; column < columns; column += GROUP_COLUMNS, panel += group_bytes(scheme)) {
        const uint8_t *source = (const uint8_t *)blocks + weights_size(type, (size_t)column);
        const int count = MIN(GROUP_COLUMNS, columns - column);
        if (scheme.bits > 8)
            pack_floats(source, weights_size(type, (size_t)count), scheme.bits == 16 ? 32 : 16, output, panel);
        else
            pack_integers(type, source, count, output, panel);
    }
}
