// The arithmetic of a matmul, which every kernel shares so that a row's bits do not depend on which one ran. Each group
// of 256 columns gives one float term for a row and an output, computed from zero, and the terms are added in order.
#pragma once

#include "device/gpu/kernels/weights.h"

// What one wave multiplies at once. The counts are constants in each compiled copy.
typedef struct {
    Layout layout;
    int tiles, panels;
    const uint8_t *records, *weights; // this group of the first tile, and of the first panel
    size_t tile_stride, panel_stride;
    int last_row; // of a tile, that is worth reading
} Patch;

typedef FloatTile Totals[MANY_ROW_TILES][MANY_PANELS];

#define EACH_TILE(patch, tile, panel) \
    UNROLLED (tile, (patch).tiles)    \
        UNROLLED (panel, (patch).panels)

INLINE const void *record_at(Patch patch, int tile) {
    return patch.records + (size_t)tile * patch.tile_stride;
}

INLINE const uint8_t *panel_at(Patch patch, int panel) {
    return patch.weights + (size_t)panel * patch.panel_stride;
}

// One float for each of a tile's rows, spread over the lane's elements.
INLINE FloatTile load_row_factors(const float *factors) {
    FloatTile tile = {0};
    UNROLLED (i, 8)
        tile[i] = ((const Floats4 *)(factors + lane_first_row()))[i % LANE_ROWS / 4][i % 4];
    return tile;
}

// A single tile waits on memory, and gains from every load being early. Many have no registers to spare for that.
INLINE void end_of_stage(Patch patch) {
    if (patch.tiles > 1)
        schedule_fence();
}

INLINE void unfold_panels(Patch patch, int strip, Packed *packed, Operand *codes) {
    UNROLLED (panel, patch.panels) {
        if (strip % 4 == 0)
            load_half(scheme_of(patch.layout), panel_at(patch, panel), strip / 4, &packed[panel]);
        codes[panel] = unfold_strip(scheme_of(patch.layout), &packed[panel], strip);
    }
}

INLINE IntTile add_scaled(Scheme scheme, const Packed *packed, int index, IntTile dots, IntTile sums) {
    UNROLLED (i, 8)
        sums[i] = multiply_add_24(dots[i], sub_scale(scheme, packed->header[element_item(i)][0], index), sums[i]);
    return sums;
}

// Each strip's sub-minimum twice, to meet the two parts of its sum.
INLINE Operand minimums_operand(const Packed *packed) {
    Operand minimums = {0};
    UNROLLED (item, LANE_ITEMS) {
        const uint64_t bytes = sub_minimums(packed->header[item][0]) >> 8 * PART_WORDS * lane_part();
        UNROLLED (word, PART_WORDS)
            minimums.items[item][word] = float_to_half((float)(uint8_t)(bytes >> 8 * word)) * 0x10001U;
    }
    return minimums;
}

// The whole group is one integer sum, less another for the minimums.
INLINE void add_sub_scaled_terms(Patch patch, Totals totals) {
    const Scheme scheme = scheme_of(patch.layout);
    Packed packed[MANY_PANELS];
    Operand codes[MANY_PANELS];
    IntTile sums[MANY_ROW_TILES][MANY_PANELS] = {0};
    UNROLLED (strip, GROUP_STRIPS) {
        unfold_panels(patch, strip, packed, codes);
        EACH_TILE (patch, tile, panel) {
            const Operand rows = load_rows(((const Int8Record *)record_at(patch, tile))->strips[strip], patch.last_row);
            IntTile *sum = &sums[tile][panel];
            if (scheme.minimums)
                *sum = add_scaled(scheme, &packed[panel], strip, tile_i8(rows, codes[panel], (IntTile){0}), *sum);
            UNROLLED (h, scheme.minimums ? 0 : 2)
                *sum = add_scaled(scheme, &packed[panel], 2 * strip + h,
                                  tile_i8_half(rows, codes[panel], h, (IntTile){0}), *sum);
        }
        end_of_stage(patch);
    }
    EACH_TILE (patch, tile, panel) {
        const Int8Record *record = record_at(patch, tile);
        const FloatTile row_scales = load_row_factors(record->scales[0]);
        FloatTile offsets = {0};
        if (scheme.minimums)
            offsets = tile_f16(load_rows(record->sums, patch.last_row), minimums_operand(&packed[panel]), offsets);
        UNROLLED (i, 8) {
            const Words4 header = packed[panel].header[element_item(i)][0];
            const float scale = group_scale(scheme, panel_at(patch, panel), header, lane_column(element_item(i)));
            float term = (float)sums[tile][panel][i] * (scale / (float)(1 << code_shift(scheme)));
            if (scheme.minimums)
                term = fused(-offsets[i], half_of_word(header[0], 1), term);
            totals[tile][panel][i] += term * row_scales[i];
        }
    }
}

INLINE void add_strip_scaled_terms(Patch patch, Totals totals) {
    const Scheme scheme = scheme_of(patch.layout);
    Packed packed[MANY_PANELS];
    Operand codes[MANY_PANELS];
    Totals terms = {0};
    UNROLLED (strip, GROUP_STRIPS) {
        unfold_panels(patch, strip, packed, codes);
        EACH_TILE (patch, tile, panel) {
            const Int8Record *record = record_at(patch, tile);
            const IntTile dots = tile_i8(load_rows(record->strips[strip], patch.last_row), codes[panel], (IntTile){0});
            const FloatTile row_scales = load_row_factors(record->scales[strip]);
            const FloatTile row_totals = load_row_factors(record->totals[strip]);
            UNROLLED (i, 8) {
                const Words4 *header = packed[panel].header[element_item(i)];
                const float scale = strip_factor(header[0], strip) / (float)(1 << code_shift(scheme));
                const float term = fused((float)dots[i], scale * row_scales[i], terms[tile][panel][i]);
                terms[tile][panel][i] =
                    scheme.minimums ? fused(strip_factor(header[1], strip), row_totals[i], term) : term;
            }
            if (panel == patch.panels - 1)
                end_of_stage(patch);
        }
    }
    EACH_TILE (patch, tile, panel)
        totals[tile][panel] += terms[tile][panel];
}

INLINE void add_half_terms(Patch patch, Totals totals) {
    Totals terms = {0};
    UNROLLED (step, GROUP_COLUMNS / 16) {
        EACH_TILE (patch, tile, panel) {
            const Operand rows =
                load_rows(((const HalfRecord *)record_at(patch, tile))->operands[step], patch.last_row);
            const Operand columns = load_columns(panel_at(patch, panel) + step * OPERAND_BYTES);
            FloatTile *term = &terms[tile][panel];
            *term = patch.layout == LAYOUT_F16 ? tile_f16(rows, columns, *term) : tile_bf16(rows, columns, *term);
        }
        end_of_stage(patch);
    }
    EACH_TILE (patch, tile, panel)
        totals[tile][panel] +=
            terms[tile][panel] * load_row_factors(((const HalfRecord *)record_at(patch, tile))->scales);
}

// No matrix instruction takes f32 whole. Files keep only small matrices in it.
INLINE void add_float_terms(Patch patch, Totals totals) {
    EACH_TILE (patch, tile, panel) {
        const FloatRecord *record = record_at(patch, tile);
        FloatTile terms = {0};
        ROLLED for (int quad = 0; quad < GROUP_COLUMNS / 4; quad++)
            UNROLLED (i, 8) {
                const Floats4 weights = (Floats4)load_chunk(panel_at(patch, panel), quad, lane_column(element_item(i)));
                const Floats4 values = *(const Floats4 *)record->quads[quad][element_row(i)];
                UNROLLED (k, 4)
                    terms[i] = fused(weights[k], values[k], terms[i]);
            }
        totals[tile][panel] += terms;
    }
}

INLINE void add_terms(Patch patch, Totals totals) {
    if (patch.layout == LAYOUT_F32)
        add_float_terms(patch, totals);
    else if (patch.layout >= LAYOUT_F16)
        add_half_terms(patch, totals);
    else if (scheme_of(patch.layout).sub_scales)
        add_sub_scaled_terms(patch, totals);
    else
        add_strip_scaled_terms(patch, totals);
}

// The first group of some tiles of a product's input, and of some of its panels.
INLINE Patch patch_of(Layout layout, GpuProduct product, int groups, int first_tile, int first_panel) {
    const size_t tile_stride = (size_t)groups * (size_t)record_bytes(form_for(layout));
    const size_t panel_stride = (size_t)groups * (size_t)group_bytes(scheme_of(layout));
    return (Patch){layout,
                   1,
                   1,
                   product.input + (size_t)first_tile * tile_stride,
                   product.weights + (size_t)first_panel * panel_stride,
                   tile_stride,
                   panel_stride,
                   TILE_SIDE - 1};
}

INLINE Patch patch_after(Patch patch, int groups) {
    patch.records += groups * record_bytes(form_for(patch.layout));
    patch.weights += groups * group_bytes(scheme_of(patch.layout));
    return patch;
}
