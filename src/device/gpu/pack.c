#include "device/gpu/pack.h"

#include <string.h>

#include "base/sizes.h"

static uint8_t *chunk_at(uint8_t *group, int chunk, int output) {
    return group + chunk * CHUNK_BYTES + output * 16;
}

// `words` is [strip, h, t].
static void pack_codes(Scheme scheme, uint32_t words[GROUP_STRIPS][2][4], int output, uint8_t *group) {
    const int high_start = header_chunks(scheme), low_start = high_start + high_chunks(scheme);
    const uint32_t sign = scheme.minimums ? 0 : 0x01010101U << (scheme.bits - 1);
    for (int t = 0; t < 4; t++) {
        uint32_t low[2][2][4] = {0}, high[2][2] = {0};
        for (int strip = 0; strip < GROUP_STRIPS; strip++)
            for (int h = 0; h < 2; h++) {
                const uint32_t word = words[strip][h][t] ^ sign;
                if (scheme.bits == 8)
                    low[strip / 4][h][strip % 4] = word;
                else
                    low[strip / 4][0][strip % 4] |= (word & 0x0f0f0f0f) << 4 * h;
                if (scheme.bits == 5)
                    high[strip / 4][0] |= (word >> 4 & 0x01010101) << (2 * (strip % 4) + h);
                if (scheme.bits == 6)
                    high[strip / 4][strip / 2 % 2] |= (word >> 4 & 0x03030303) << (4 * (strip % 2) + 2 * h);
            }
        const int planes = scheme.bits == 8 ? 2 : 1, high_bytes = 2 * high_chunks(scheme);
        for (int half = 0; half < 2; half++) {
            for (int h = 0; h < planes; h++)
                memcpy(chunk_at(group, low_start + (half * 4 + t) * planes + h, output), low[half][h], 16);
            memcpy(group + high_start * CHUNK_BYTES + ((half * PANEL_OUTPUTS + output) * 4 + t) * high_bytes,
                   high[half], (size_t)high_bytes);
        }
    }
}

static void pack_sub_scales(Scheme scheme, const BlockCodes *block, int output, uint8_t *group) {
    uint32_t subs[4];
    memcpy(subs, block->subs, sizeof subs);
    if (!scheme.minimums) {
        memcpy(chunk_at(group, 0, output), subs, sizeof subs);
        memcpy(group + group_bytes(scheme) - 2 * (PANEL_OUTPUTS - output), &block->scale, 2);
        return;
    }
    uint32_t header[4] = {block->scale | (uint32_t)block->minimum << 16};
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
        for (int chunk = 0; !scheme.sub_scales && chunk < header_chunks(scheme); chunk++)
            memcpy(chunk_at(group, chunk, output) + 2 * i, chunk ? &block.minimum : &block.scale, 2);
    }
    pack_codes(scheme, words, output, group);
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
