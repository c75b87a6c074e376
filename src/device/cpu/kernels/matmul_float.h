// Float weights. Each output is one chain of multiply-adds for each group of columns, and the groups are added in
// order.
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/vector.h"

// Adds the products of two columns to one vector of sums. `weights` is at that pair's first line.
typedef Floats PairStep(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums);

// What is constant in one compiled copy of the tile.
typedef struct {
    PairStep *step;
    int weight_bytes;
    InputKind input;
} FloatKernel;

INLINE void float_tile(FloatKernel kernel, int rows, const uint8_t *weights, int pairs, const uint8_t *records,
                       Floats products[][PANEL_VECTORS]) {
    const int pair_bytes = 2 * kernel.weight_bytes * PANEL_ROWS;
    Floats sums[TILE_ROWS][PANEL_VECTORS] = {0};
    for (int pair = 0; pair < pairs; pair++, weights += pair_bytes) {
        prefetch_weights(weights, pair_bytes);
        UNROLLED (r, rows)
            UNROLLED (v, PANEL_VECTORS) {
                sums[r][v] = kernel.step(weights, v, records + r * input_record_bytes(kernel.input), pair, sums[r][v]);
            }
    }
    UNROLLED (r, rows)
        UNROLLED (v, PANEL_VECTORS) {
            products[r][v] += sums[r][v];
        }
}

INLINE void multiply_floats(FloatKernel kernel, const Panel *panel) {
    Floats(*products)[PANEL_VECTORS] = (void *)panel->products;
    const uint8_t *weights = panel->weights, *records = panel->input;
    memset(products, 0, sizeof *products * ROUND_UP(panel->rows, TILE_ROWS));
    for (int strip = 0; strip < panel->strips; strip += GROUP_STRIPS) {
        const int pairs = MIN(GROUP_STRIPS, panel->strips - strip) * STRIP_COLUMNS / 2;
        for (int row = 0; row < panel->rows; row += TILE_ROWS) {
            const uint8_t *input = records + row * input_record_bytes(kernel.input);
            if (panel->rows - row == 1)
                float_tile(kernel, 1, weights, pairs, input, products + row);
            else
                float_tile(kernel, TILE_ROWS, weights, pairs, input, products + row);
        }
        weights += (size_t)GROUP_COLUMNS * kernel.weight_bytes * PANEL_ROWS;
        records += panel->group_stride;
    }
}
