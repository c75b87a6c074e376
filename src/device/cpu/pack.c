#include "device/cpu/pack.h"

#include <string.h>

#include "device/cpu/unroll.h"

PackedMatrix packed_matrix_describe(WeightType type, int rows, int columns, int panel_rows) {
    const Layout layout = layout_of(type);
    const int strips = DIVIDE_UP(columns, STRIP_COLUMNS);
    return (PackedMatrix){
        type, layout, rows, columns, strips, panel_rows, packed_bytes(scheme_of(layout), strips) * panel_rows, NULL};
}

// One row's place in a panel. Packing and unpacking walk it by the same code, and differ in the direction of the copy.
typedef struct {
    uint8_t *line;
    size_t lane, lanes;
    bool packing;
} Walk;

INLINE Walk walk_from(const PackedMatrix *matrix, int row, int strip, bool packing) {
    const size_t lanes = (size_t)matrix->panel_rows;
    uint8_t *panel = matrix->panels + row / lanes * matrix->panel_bytes;
    return (Walk){panel + packed_bytes(scheme_of(matrix->layout), strip) * lanes, row % lanes, lanes, packing};
}

// Copies the row's `size` bytes of each of the next `count` lines.
INLINE void walk_lines(Walk *walk, void *values, size_t size, int count) {
    UNROLLED (i, count) {
        uint8_t *packed = walk->line + size * walk->lane, *plain = (uint8_t *)values + size * i;
        memcpy(walk->packing ? packed : plain, walk->packing ? plain : packed, size);
        walk->line += size * walk->lanes;
    }
}

INLINE void fold_sixes(const uint32_t codes[4], uint32_t words[3]) {
    UNROLLED (i, 3) {
        words[i] = codes[i] | (codes[3] << (6 - 2 * i) & 0xc0c0c0c0);
    }
}

INLINE uint32_t unfold_six(const uint32_t words[3], int i) {
    if (i < 3)
        return words[i] & 0x3f3f3f3f;
    return (words[0] >> 6 & 0x03030303) | (words[1] >> 4 & 0x0c0c0c0c) | (words[2] >> 2 & 0x30303030);
}

// Folds `count` words of byte codes into count × bits / 8 words, which start as zeros.
INLINE void fold(int bits, const uint32_t *codes, int count, uint32_t *words) {
    if (bits == 8) {
        memcpy(words, codes, sizeof *codes * count);
    } else if (bits == 6) {
        UNROLLED (quad, count / 4) {
            fold_sixes(codes + 4 * quad, words + 3 * quad);
        }
    } else if (bits == 3) {
        uint32_t sixes[4];
        UNROLLED (i, 4) {
            sixes[i] = codes[2 * i] | codes[2 * i + 1] << 3;
        }
        fold_sixes(sixes, words);
    } else if (bits == 2) {
        UNROLLED (i, 8) {
            words[i / 4] |= codes[i] << 2 * (i % 4);
        }
    } else {
        UNROLLED (i, 8) {
            words[i / 2] |= (bits == 5 ? codes[i] & 0x0f0f0f0f : codes[i]) << 4 * (i % 2);
            if (bits == 5)
                words[4] |= (codes[i] >> 4 & 0x01010101) << i;
        }
    }
}

INLINE void unfold(int bits, const uint32_t *words, int count, uint32_t *codes) {
    for (int i = 0; i < count; i++) {
        if (bits == 8)
            codes[i] = words[i];
        else if (bits == 6)
            codes[i] = unfold_six(words + i / 4 * 3, i % 4);
        else if (bits == 3)
            codes[i] = unfold_six(words, i / 2) >> 3 * (i % 2) & 0x07070707;
        else if (bits == 2)
            codes[i] = words[i / 4] >> 2 * (i % 4) & 0x03030303;
        else
            codes[i] = (words[i / 2] >> 4 * (i % 2) & 0x0f0f0f0f) | (bits == 5 ? (words[4] >> i & 0x01010101) << 4 : 0);
    }
}

INLINE void walk_codes(Walk *walk, int bits, void *bytes, int count) {
    uint32_t codes[STRIP_LINES] = {0}, words[STRIP_LINES] = {0};
    if (walk->packing) {
        memcpy(codes, bytes, sizeof *codes * count);
        fold(bits, codes, count, words);
    }
    walk_lines(walk, words, sizeof *words, count * bits / 8);
    if (!walk->packing) {
        unfold(bits, words, count, codes);
        memcpy(bytes, codes, sizeof *codes * count);
    }
}

// `blocks` is one block with sub-scales, or else one for each strip.
INLINE void walk_group(Walk walk, Scheme scheme, BlockCodes *blocks, int strips) {
    const int block_count = scheme.sub_scales ? 1 : strips;
    for (int i = 0; i < block_count; i++)
        walk_lines(&walk, &blocks[i].scale, 2, 1);
    for (int i = 0; scheme.minimums && i < block_count; i++)
        walk_lines(&walk, &blocks[i].minimum, 2, 1);
    if (scheme.sub_scales)
        walk_codes(&walk, sub_scale_bits(scheme), blocks->subs, sub_scale_lines(scheme));
    for (int i = 0; i < strips; i++)
        walk_codes(&walk, scheme.bits, scheme.sub_scales ? blocks->codes + i * STRIP_COLUMNS : blocks[i].codes,
                   STRIP_LINES);
}

// `values` has room for whole strips.
INLINE void walk_floats(Walk walk, Layout layout, void *values, int strips) {
    const size_t size = layout == LAYOUT_F16 ? 2 : 4;
    for (size_t at = 0; at < packed_bytes(scheme_of(layout), strips); at += size * STRIP_LINES)
        walk_lines(&walk, (uint8_t *)values + at, size, STRIP_LINES);
}

// Packs a group at a time, whose lines then stay in the first-level cache until every row has had its turn.
INLINE void pack_rows_as(Layout layout, const PackedMatrix *matrix, int first_row, int count, const uint8_t *blocks) {
    const WeightTypeInfo *type = weight_type_info(matrix->type);
    const size_t row_bytes = weights_size(matrix->type, (size_t)matrix->columns);
    for (int strip = 0; strip < matrix->strips; strip += GROUP_STRIPS) {
        const int strips = MIN(GROUP_STRIPS, matrix->strips - strip);
        const int block_count = MIN(GROUP_COLUMNS, matrix->columns - strip * STRIP_COLUMNS) / type->block_weights;
        const size_t size = (size_t)block_count * type->block_bytes;
        Walk walk = walk_from(matrix, first_row, strip, true);
        for (const uint8_t *source = blocks; walk.lane < (size_t)count; walk.lane++, source += row_bytes) {
            if (scheme_of(layout).bits <= 8) {
                BlockCodes codes[GROUP_STRIPS];
                for (int i = 0; i < block_count; i++)
                    block_unpack(matrix->type, source + (size_t)i * type->block_bytes, &codes[i]);
                walk_group(walk, scheme_of(layout), codes, strips);
            } else if (block_count == GROUP_COLUMNS) {
                walk_floats(walk, layout, (void *)source, strips);
            } else {
                uint8_t padded[GROUP_COLUMNS * sizeof(float)] = {0};
                walk_floats(walk, layout, memcpy(padded, source, size), strips);
            }
        }
        blocks += size;
    }
}

void pack_panel(const PackedMatrix *matrix, int first_row, const void *blocks) {
    const int count = MIN(matrix->panel_rows, matrix->rows - first_row);
#define PACK_AS(name)                    \
    if (matrix->layout == LAYOUT_##name) \
        pack_rows_as(LAYOUT_##name, matrix, first_row, count, blocks);
    EACH_INTEGER_LAYOUT(PACK_AS)
    PACK_AS(F16)
    PACK_AS(BF16)
    PACK_AS(F32)
}

void unpack_row(const PackedMatrix *matrix, int row, float *out) {
    const Scheme scheme = scheme_of(matrix->layout);
    const int block_weights = weight_type_info(matrix->type)->block_weights;
    for (int strip = 0; strip < matrix->strips; strip += GROUP_STRIPS, out += GROUP_COLUMNS) {
        const int strips = MIN(GROUP_STRIPS, matrix->strips - strip);
        const int columns = MIN(GROUP_COLUMNS, matrix->columns - strip * STRIP_COLUMNS);
        if (scheme.bits > 8) {
            uint8_t values[GROUP_COLUMNS * sizeof(float)];
            walk_floats(walk_from(matrix, row, strip, false), matrix->layout, values, strips);
            weights_to_floats(matrix->type, values, (size_t)columns, out);
        } else {
            BlockCodes codes[GROUP_STRIPS] = {0};
            walk_group(walk_from(matrix, row, strip, false), scheme, codes, strips);
            for (int i = 0; i < columns / block_weights; i++)
                block_codes_to_floats(matrix->type, &codes[i], out + i * block_weights);
        }
    }
}
