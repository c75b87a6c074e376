// Float weights. Each output is one chain of multiply-adds for each group of columns, and the groups are added in
// order.
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/prefetch.h"

// Adds the products of two columns to one vector of sums. `weights` is at that pair's first line.
typedef Floats PairStep(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums);

// What is constant in one compiled copy of the tile.
typedef struct {
    PairStep *step;
    int weight_bytes;
    InputKind input;
    bool tall_tiles; // twice the sums hide more latency and share each load of weights, but take 16 registers
} FloatKernel;

enum { ALONE = -1, TALL_TILE_ROWS = 2 * TILE_ROWS };

// `ahead` is how far on to prefetch half a group, or ALONE for a group's only tile.
INLINE void float_tile(FloatKernel kernel, int rows, const uint8_t *weights, int pairs, int ahead,
                       const uint8_t *records, Floats products[][PANEL_VECTORS]) {
    const int pair_bytes = 2 * kernel.weight_bytes * PANEL_ROWS;
    Floats sums[TALL_TILE_ROWS][PANEL_VECTORS] = {0};
    for (int pair = 0; pair < pairs; pair++) {
        const uint8_t *lines = weights + pair * pair_bytes;
        if (ahead == ALONE)
            prefetch_stream(lines, pair_bytes);
        else
            prefetch_next(weights + ahead + pair * (pair_bytes / 2), pair_bytes / 2);
        UNROLLED (r, rows)
            UNROLLED (v, PANEL_VECTORS) {
                sums[r][v] = kernel.step(lines, v, records + r * input_record_bytes(kernel.input), pair, sums[r][v]);
            }
    }
    UNROLLED (r, rows)
        UNROLLED (v, PANEL_VECTORS) {
            products[r][v] += sums[r][v];
        }
}

INLINE int float_group_bytes(FloatKernel kernel) {
    return GROUP_COLUMNS * kernel.weight_bytes * PANEL_ROWS;
}

// The first two tiles prefetch the next group, and the rest aim at what they are reading.
INLINE void float_tiles(FloatKernel kernel, int rows, const uint8_t *weights, int pairs, const uint8_t *records,
                        Floats products[][PANEL_VECTORS], Destination destination) {
    for (int i = 0, row = 0; row < rows; i++) {
        const int ahead = i < 2 ? (2 + i) * float_group_bytes(kernel) / 2 : 0;
        const uint8_t *input = records + row * input_record_bytes(kernel.input);
        prefetch_destination(destination, row);
        // The first tile must leave rows for a second.
        if (kernel.tall_tiles && rows - row > (i ? TILE_ROWS : TALL_TILE_ROWS)) {
            prefetch_destination(destination, row + TILE_ROWS);
            float_tile(kernel, TALL_TILE_ROWS, weights, pairs, ahead, input, products + row);
            row += TALL_TILE_ROWS;
        } else {
            float_tile(kernel, TILE_ROWS, weights, pairs, ahead, input, products + row);
            row += TILE_ROWS;
        }
    }
}

INLINE void multiply_floats(FloatKernel kernel, const Panel *panel) {
    Floats(*products)[PANEL_VECTORS] = (void *)panel->products;
    const uint8_t *weights = panel->weights, *records = panel->input;
    memset(products, 0, sizeof *products * ROUND_UP(panel->rows, TILE_ROWS));
    for (int strip = 0; strip < panel->strips; strip += GROUP_STRIPS) {
        const int pairs = MIN(GROUP_STRIPS, panel->strips - strip) * STRIP_COLUMNS / 2;
        if (panel->rows == 1)
            float_tile(kernel, 1, weights, pairs, ALONE, records, products);
        else if (panel->rows <= TILE_ROWS)
            float_tile(kernel, TILE_ROWS, weights, pairs, ALONE, records, products);
        else
            float_tiles(kernel, panel->rows, weights, pairs, records, products,
                        strip + GROUP_STRIPS < panel->strips ? (Destination){0} : panel->destination);
        weights += float_group_bytes(kernel);
        records += panel->group_stride;
    }
}
