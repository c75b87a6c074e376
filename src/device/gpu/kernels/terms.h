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
    int last_row; // the last of a tile that is worth reading
    Lookup lookup;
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

// Left alone, the compiler hoists every load of a group, puts off the sums, and spills. So the work goes in stages,
// each of a few operands of rows, and with many tiles their sums are brought up to date as it goes.
INLINE void settle_sums(Patch patch, IntTile *sums) {
    if (patch.tiles > 1) {
        SETTLE(*sums);
        schedule_fence();
    }
}

INLINE void settle_terms(Patch patch, FloatTile *terms) {
    if (patch.tiles > 1)
        SETTLE(*terms);
}

INLINE void end_tile(Patch patch, int step, int tile, int stage) {
    const int parts = patch.tiles > 1 ? MIN(PARTS, 2) : PARTS;
    if ((step * patch.tiles + tile + 1) % (stage * parts) == 0)
        schedule_fence();
}

// A single tile waits on memory, and asks for all of its weights at once. Many have no registers to spare for that.
INLINE void unfold_panels(Patch patch, int strip, Packed *packed, Operand *codes) {
    UNROLLED (panel, patch.panels) {
        UNROLLED (half, 2)
            if (strip == (patch.tiles == 1 ? 0 : 4 * half))
                load_half(scheme_of(patch.layout), panel_at(patch, panel), half, &packed[panel]);
        codes[panel] = unfold_strip(scheme_of(patch.layout), patch.lookup, &packed[panel], strip);
    }
}

INLINE IntTile add_scaled(Scheme scheme, const Packed *packed, int index, IntTile dots, IntTile sums) {
    UNROLLED (i, 8)
        sums[i] = multiply_add_24(dots[i], sub_scale(scheme, packed->header[element_item(i)], index), sums[i]);
    return sums;
}

// Each half strip's sub-minimum, to meet its sum.
INLINE Operand minimums_operand(Scheme scheme, const Packed *packed) {
    Operand minimums = {0};
    UNROLLED (item, LANE_ITEMS)
        UNROLLED (h, scheme.half_strips ? 2 : 1) {
            const uint64_t bytes = sub_minimums(scheme, packed->header[item], h) >> 8 * PART_WORDS * lane_part();
            const uint32_t places = scheme.half_strips ? 1U << 16 * h : 0x10001U;
            UNROLLED (word, PART_WORDS)
                minimums.items[item][word] |= float_to_half((float)(uint8_t)(bytes >> 8 * word)) * places;
        }
    return minimums;
}

INLINE IntTile add_strip(Scheme scheme, const Packed *packed, int strip, Operand rows, Operand codes, IntTile sums) {
    if (!scheme.half_strips)
        return add_scaled(scheme, packed, strip, tile_i8(rows, codes, (IntTile){0}), sums);
    UNROLLED (h, 2)
        sums = add_scaled(scheme, packed, 2 * strip + h, tile_i8_half(rows, codes, h, (IntTile){0}), sums);
    return sums;
}

// The whole group is one integer sum, less another for the minimums.
INLINE FloatTile scale_group(Patch patch, int panel, const Packed *packed, IntTile sums, Operand strip_sums) {
    const Scheme scheme = scheme_of(patch.layout);
    const FloatTile offsets =
        scheme.minimums ? tile_f16(strip_sums, minimums_operand(scheme, packed), (FloatTile){0}) : (FloatTile){0};
    FloatTile terms = {0};
    UNROLLED (i, 8) {
        const int item = element_item(i);
        const uint32_t factors = group_factors(scheme, panel_at(patch, panel), packed->header[item], lane_column(item));
        const float term = (float)sums[i] * (half_of_word(factors, 0) * code_unit(scheme, patch.lookup));
        terms[i] = scheme.minimums ? fused(-offsets[i], half_of_word(factors, 1), term) : term;
    }
    return terms;
}

INLINE void add_sub_scaled_terms(Patch patch, Totals totals) {
    const Scheme scheme = scheme_of(patch.layout);
    Packed packed[MANY_PANELS];
    Operand codes[MANY_PANELS], rows[MANY_ROW_TILES];
    IntTile sums[MANY_ROW_TILES][MANY_PANELS] = {0};
    const int stage = PARTS == 1 && patch.tiles > 1 && (scheme.bits != 4 || scheme.indexed) ? 1 : 2;
    UNROLLED (strip, GROUP_STRIPS) {
        unfold_panels(patch, strip, packed, codes);
        UNROLLED (tile, patch.tiles) {
            UNROLLED (ahead, tile % (stage * PARTS) ? 0 : MIN(stage * PARTS, patch.tiles))
                rows[tile + ahead] =
                    load_rows(((const Int8Record *)record_at(patch, tile + ahead))->strips[strip], patch.last_row);
            UNROLLED (panel, patch.panels) {
                sums[tile][panel] =
                    add_strip(scheme, &packed[panel], strip, rows[tile], codes[panel], sums[tile][panel]);
                settle_sums(patch, &sums[tile][panel]);
            }
            end_tile(patch, strip, tile, stage);
        }
    }
    UNROLLED (tile, patch.tiles) {
        const Int8Record *record = record_at(patch, tile);
        const Operand strip_sums = load_rows(record->sums, patch.last_row);
        const FloatTile row_scales = load_row_factors(record->scales[0]);
        UNROLLED (panel, patch.panels) {
            totals[tile][panel] +=
                scale_group(patch, panel, &packed[panel], sums[tile][panel], strip_sums) * row_scales;
            settle_terms(patch, &totals[tile][panel]);
        }
        end_tile(patch, 0, tile, 1);
    }
}

// Each strip's minimum times its total. Few files have these, so the loop is left rolled, to take no registers.
INLINE FloatTile add_strip_minimums(const uint8_t *group, const Int8Record *record, FloatTile terms) {
    const uint16_t *minimums = (const uint16_t *)(group + CHUNK_BYTES);
    ROLLED for (int strip = 0; strip < GROUP_STRIPS; strip++) {
        const FloatTile row_totals = load_row_factors(record->totals[strip]);
        UNROLLED (i, 8)
            terms[i] = fused(half_to_float(minimums[lane_column(element_item(i)) * GROUP_STRIPS + strip]),
                             row_totals[i], terms[i]);
    }
    return terms;
}

INLINE void add_strip_scaled_terms(Patch patch, Totals totals) {
    const Scheme scheme = scheme_of(patch.layout);
    Packed packed[MANY_PANELS];
    Operand codes[MANY_PANELS];
    Totals terms = {0};
    UNROLLED (strip, GROUP_STRIPS) {
        unfold_panels(patch, strip, packed, codes);
        UNROLLED (tile, patch.tiles) {
            const Int8Record *record = record_at(patch, tile);
            const Operand rows = load_rows(record->strips[strip], patch.last_row);
            const FloatTile row_scales = load_row_factors(record->scales[strip]);
            UNROLLED (panel, patch.panels) {
                const IntTile dots = tile_i8(rows, codes[panel], (IntTile){0});
                UNROLLED (i, 8) {
                    const float scale =
                        strip_factor(scheme, patch.lookup, packed[panel].header[element_item(i)], strip) *
                        code_unit(scheme, patch.lookup);
                    terms[tile][panel][i] = fused((float)dots[i], scale * row_scales[i], terms[tile][panel][i]);
                }
                settle_terms(patch, &terms[tile][panel]);
            }
            end_tile(patch, strip, tile, 1);
        }
    }
    EACH_TILE (patch, tile, panel)
        totals[tile][panel] +=
            scheme.minimums ? add_strip_minimums(panel_at(patch, panel), record_at(patch, tile), terms[tile][panel])
                            : terms[tile][panel];
}

INLINE void add_half_terms(Patch patch, Totals totals) {
    const int turn = MAX(1, 4 * MIN(PARTS, 2) / patch.tiles); // operands that are loaded at once
    Totals terms = {0};
    ROLLED for (int first = 0; first < GROUP_COLUMNS / 16; first += turn)
        UNROLLED (step, turn)
            EACH_TILE (patch, tile, panel) {
                const Operand rows =
                    load_rows(((const HalfRecord *)record_at(patch, tile))->operands[first + step], patch.last_row);
                const Operand columns = load_columns(panel_at(patch, panel) + (first + step) * OPERAND_BYTES);
                FloatTile *term = &terms[tile][panel];
                *term = patch.layout == LAYOUT_F16 ? tile_f16(rows, columns, *term) : tile_bf16(rows, columns, *term);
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
                   TILE_SIDE - 1,
                   lookup_of(product.palette)};
}

INLINE Patch patch_after(Patch patch, int groups) {
    patch.records += groups * record_bytes(form_for(patch.layout));
    patch.weights += groups * group_bytes(scheme_of(patch.layout));
    return patch;
}
