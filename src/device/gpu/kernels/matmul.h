// The two schedules of a matmul. Neither stages operands in shared memory: they are stored as the lanes want them.
#pragma once

#include "device/gpu/kernels/terms.h"

// Lanes past the last output take the last one's bias, and store nothing.
INLINE float bias_at(GpuProduct product, int column) {
    return product.bias[MIN(column, product.outputs - 1)];
}

INLINE void finish_output(GpuProduct product, int rows, int row, int column, float value) {
    if (row >= rows || column >= product.outputs)
        return;
    float *out = product.output + (size_t)row * (size_t)product.outputs + column;
    if (product.finish == FINISH_STORE)
        *out = value;
    else
        *out = product.finish == FINISH_ADD ? *out + value : *out * value;
}

// The options are tested once for the tile, since most products have neither.
INLINE void finish_tile(GpuProduct product, int rows, int tile, int panel, FloatTile values) {
    if (product.bias)
        UNROLLED (i, 8)
            values[i] += bias_at(product, panel * PANEL_OUTPUTS + lane_column(element_item(i)));
    if (product.activation != ACTIVATION_NONE)
        UNROLLED (i, 8)
            values[i] = activate(product.activation, values[i]);
    UNROLLED (i, 8)
        finish_output(product, rows, tile * TILE_SIDE + element_row(i),
                      panel * PANEL_OUTPUTS + lane_column(element_item(i)), values[i]);
}

// The panel of the weights that gives one of the output's.
INLINE int source_panel(GpuProduct product, int panel) {
    return product.shortlist ? product.shortlist[panel / MANY_PANELS] * MANY_PANELS + panel % MANY_PANELS : panel;
}

// A wave takes as many tiles of rows at once as fit the registers. RDNA3 holds every operand twice, and NVIDIA's
// assembler hoists loads at will.
INLINE int tiles_at_once(Layout layout) {
    const bool tight = PARTS == 1 ? form_for(layout) == FORM_STRIP_INT8 : PARTS == 4 && layout < LAYOUT_F16;
    return tight ? 2 : MANY_ROW_TILES;
}

// Many rows: a wave walks all the groups of 64 rows × 32 outputs. Blocks: [rows, outputs], so that those which share
// weights run together.
INLINE void multiply_many(Layout layout, ManyArguments a) {
    const int first_panel = (block_index(1) * MANY_WAVES + wave_index()) * MANY_PANELS, tiles = tiles_at_once(layout);
    if (first_panel >= a.product.panels)
        return;
    ROLLED for (int run = 0; run < MANY_ROW_TILES / tiles; run++) {
        const int first_tile = block_index(0) * MANY_ROW_TILES + run * tiles;
        Patch patch = patch_of(layout, a.product, a.groups, first_tile, source_panel(a.product, first_panel));
        patch.tiles = tiles;
        patch.panels = MANY_PANELS;
        Totals totals = {0};
        ROLLED for (int group = 0; group < a.groups; group++)
            add_terms(patch_after(patch, group), totals);
        EACH_TILE (patch, tile, panel)
            finish_tile(a.product, a.rows, first_tile + tile, first_panel + panel, totals[tile][panel]);
    }
}

#define DEFINE_MANY(name)                                               \
    KERNEL(MANY_WAVES *WAVE) void matmul_many_##name(ManyArguments a) { \
        multiply_many(LAYOUT_##name, a);                                \
    }
EACH_LAYOUT(DEFINE_MANY)

// Few rows: to keep many reads in flight, a block's waves take different groups of one panel. They leave the terms in
// shared memory, where each thread adds up one element's in order.
enum { ROUND_GROUPS = 3 * BLOCK_WAVES };
SHARED float round_terms[ROUND_GROUPS][8][WAVE];

INLINE void compute_round(Layout layout, GpuProduct product, int rows, int groups, int panel, int first_group) {
    Patch patch = patch_of(layout, product, groups, 0, panel);
    patch.last_row = rows - 1;
    ROLLED for (int group = wave_index(); group < MIN(ROUND_GROUPS, groups - first_group); group += BLOCK_WAVES) {
        Totals terms = {0};
        add_terms(patch_after(patch, first_group + group), terms);
        UNROLLED (i, 8)
            round_terms[group][i][lane_index()] = terms[0][0][i];
    }
}

INLINE float sum_rounds(Layout layout, GpuProduct product, int rows, int groups, int panel) {
    float total = 0;
    ROLLED for (int first = 0; first < groups; first += ROUND_GROUPS) {
        compute_round(layout, product, rows, groups, panel, first);
        block_barrier();
        for (int group = 0; group < MIN(ROUND_GROUPS, groups - first); group++)
            total += round_terms[group][wave_index()][lane_index()];
        block_barrier();
    }
    return total;
}

// Element `wave_index()` of this lane's tile. Were the layout chosen inside the loop, every layout's addresses would be
// kept in registers.
INLINE float multiply_panel(GpuProduct product, int rows, int groups, int panel) {
#define SUM_ROUNDS(name)                 \
    if (product.layout == LAYOUT_##name) \
        return sum_rounds(LAYOUT_##name, product, rows, groups, panel);
    EACH_LAYOUT(SUM_ROUNDS)
    return 0;
}

// Blocks: the panels of each product in turn. One kernel serves every layout, so that one launch serves a layer's
// projections even when their types are mixed.
KERNEL(BLOCK_WAVES *WAVE) void matmul_few(FewArguments a) {
    int panel = block_index(0), index = 0;
    while (panel >= a.products[index].panels)
        panel -= a.products[index++].panels;
    float first_sum = 0, last_sum = 0;
    ROLLED for (int pass = 0; pass < a.passes; pass++) {
        last_sum = multiply_panel(a.products[index + pass], a.rows, a.groups, source_panel(a.products[index], panel));
        first_sum = pass ? first_sum : last_sum;
    }
    const GpuProduct product = a.products[index];
    const int row = element_row(wave_index()), column = panel * PANEL_OUTPUTS + lane_column(element_item(wave_index()));
    if (row >= a.rows) // in decoding, most waves end here
        return;
    float value = activate(product.activation, product.bias ? first_sum + bias_at(product, column) : first_sum);
    if (a.passes > 1)
        value *= a.products[1].bias ? last_sum + bias_at(a.products[1], column) : last_sum;
    finish_output(product, a.rows, row, column, value);
}
