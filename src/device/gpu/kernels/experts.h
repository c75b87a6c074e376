// A mixture of experts, in the order that its kernels run. Routing never leaves the device: every grid depends on the
// count of rows alone, and blocks that find no tile to work on end at once.
#pragma once

#include "device/gpu/kernels/matmul.h"
#include "device/gpu/kernels/prepare.h"
#include "device/gpu/kernels/top_k.h"

// Blocks: rows. Each thread finds the rank of its own experts' scores.
KERNEL(256) void experts_choose(ExpertsArguments a) {
    SHARED uint32_t keys[MAX_EXPERTS];
    SHARED int best[MAX_EXPERTS_USED];
    const int row = block_index(0), first = row * a.choices, thread = thread_index();
    if (a.shared_scores && thread == 0) {
        a.routing.experts[first + a.choices - 1] = a.experts;
        a.routing.weights[first + a.choices - 1] = sigmoid(a.shared_scores[row]);
    }
    if (!a.routed_scores)
        return;
    ASSUME(a.used <= MAX_EXPERTS_USED);
    const float *scores = a.routed_scores + row * a.experts;
    for (int expert = thread; expert < a.experts; expert += 256)
        keys[expert] = sortable(scores[expert]);
    block_barrier();
    for (int expert = thread; expert < a.experts; expert += 256) {
        const uint32_t key = keys[expert];
        int rank = 0;
        UNROLL_BY(8)
        for (int other = 0; other < a.experts; other++)
            rank += other < expert ? keys[other] >= key : keys[other] > key;
        if (rank < a.used)
            best[rank] = expert;
    }
    block_barrier();
    const float peak = scores[best[0]];
    float terms = 0;
    for (int i = thread; i < (a.renormalizes ? a.used : a.experts); i += 256)
        terms += exponential(scores[a.renormalizes ? best[thread] : i] - peak);
    const float total = block_sum(terms);
    if (thread < a.used) {
        a.routing.experts[first + thread] = best[thread];
        a.routing.weights[first + thread] = exponential(scores[best[thread]] - peak) / total;
    }
}

// For each expert, its routes from all rows, and from those before the block's own.
SHARED int routes_of[MAX_EXPERTS + 1], earlier_routes_of[MAX_EXPERTS + 1];

INLINE void count_routes(Routing routing, int experts, int routes, int first_own) {
    for (int expert = thread_index(); expert <= experts; expert += GROUP_COLUMNS)
        routes_of[expert] = earlier_routes_of[expert] = 0;
    block_barrier();
    for (int route = thread_index(); route < routes; route += GROUP_COLUMNS) {
        SHARED_ADD(routes_of[routing.experts[route]], 1);
        if (route < first_own)
            SHARED_ADD(earlier_routes_of[routing.experts[route]], 1);
    }
    block_barrier();
}

// Counts the tiles of the experts before this one. Every lane of the wave must call it.
INLINE int tiles_before(int expert) {
    int tiles = 0;
    for (int other = lane_index(); other < expert; other += WAVE)
        tiles += DIVIDE_UP(routes_of[other], TILE_SIDE);
    return (int)sum_over_lanes((float)tiles, WAVE);
}

INLINE void record_route(Routing routing, int route, int expert, int item) {
    ExpertTile *tile = &routing.tiles[item / TILE_SIDE];
    routing.items[route] = item;
    tile->routes[item % TILE_SIDE] = route;
    if (item % TILE_SIDE == 0) {
        tile->expert = expert;
        tile->count = MIN(TILE_SIDE, routes_of[expert] - earlier_routes_of[expert]);
    }
}

// Gives each route an item of a tile, and prepares its row there. Every block counts all the routes for itself, which
// costs less than another launch. Blocks: [shares of a row's choices × groups, rows].
KERNEL(GROUP_COLUMNS) void experts_sort(ExpertsArguments a) {
    const int row = block_index(1), first = row * a.choices, groups = DIVIDE_UP(a.columns, GROUP_COLUMNS);
    const float *input = a.input + (size_t)row * (size_t)a.columns;
    const float scale = a.norm ? block_inverse_rms(input, a.columns, a.epsilon) : 1;
    count_routes(a.routing, a.experts, a.rows * a.choices, first);
    if (row == 0 && block_index(0) == 0) {
        const int tiles = tiles_before(a.experts + 1);
        if (thread_index() == 0)
            *a.routing.tile_count = tiles;
    }
    ROLLED for (int choice = block_index(0) / groups; choice < a.choices; choice += DIVIDE_UP(a.shares, groups)) {
        const int expert = a.routing.experts[first + choice];
        const int item = tiles_before(expert) * TILE_SIDE + earlier_routes_of[expert];
        if (block_index(0) % groups == 0 && thread_index() == 0)
            record_route(a.routing, first + choice, expert, item);
        ROLLED for (int group = block_index(0) % groups; group < groups; group += a.shares) {
            const int i = group * GROUP_COLUMNS + thread_index();
            emit_forms(a.banks[expert == a.experts].prepared, item, group,
                       i >= a.columns ? 0
                       : a.norm       ? input[i] * scale * a.norm[i]
                                      : input[i]);
        }
    }
}

INLINE FloatTile multiply_tile(Layout layout, GpuProduct product, int groups, int panel, int rows) {
    Patch patch = patch_of(layout, product, groups, 0, panel);
    patch.last_row = rows - 1;
    Totals totals = {0};
    ROLLED for (int group = 0; group < groups; group++)
        add_terms(patch_after(patch, group), totals);
    return totals[0][0];
}

// A wave multiplies one tile by one panel of its expert. A step has few rows for each expert, however many it has in
// all, so one schedule serves prefill and decode. Blocks: [runs of panels, tiles, products].
KERNEL(EXPERT_WAVES *WAVE) void experts_multiply(ExpertsArguments a) {
    const int panel = block_index(0) * EXPERT_WAVES + wave_index(), index = block_index(1);
    if (index >= *a.routing.tile_count)
        return;
    const ExpertTile *tile = &a.routing.tiles[index];
    const int bank = tile->expert == a.experts, expert = bank ? 0 : tile->expert, rows = tile->count;
    GpuProduct product = a.banks[bank].products[block_index(2)];
    if (panel >= product.panels)
        return;
    const int groups = DIVIDE_UP(a.banks[bank].prepared.columns, GROUP_COLUMNS);
    product.input += (size_t)(index * a.banks[bank].prepared.groups) * (size_t)record_bytes(form_for(product.layout));
    FloatTile values = {0};
#define MULTIPLY_TILE(name)              \
    if (product.layout == LAYOUT_##name) \
        values = multiply_tile(LAYOUT_##name, product, groups, expert * product.panels + panel, rows);
    EACH_LAYOUT(MULTIPLY_TILE)
    UNROLLED (i, 8)
        if (element_row(i) < rows)
            product.output[(size_t)tile->routes[element_row(i)] * (size_t)a.product_floats +
                           (size_t)(panel * PANEL_OUTPUTS + lane_column(element_item(i)))] = values[i];
}

// Prepares silu(gate) × up for the way down. Blocks: [routes, groups], since only the first axis may pass 65,535.
KERNEL(GROUP_COLUMNS) void experts_activate(ExpertsArguments a) {
    const int route = block_index(0), group = block_index(1), bank = a.routing.experts[route] == a.experts;
    const int width = a.banks[bank].prepared.columns, i = group * GROUP_COLUMNS + thread_index();
    const float *products = a.products + (size_t)route * (size_t)a.product_floats;
    emit_forms(a.banks[bank].prepared, a.routing.items[route], group,
               i < width ? silu(products[i]) * products[width + i] : 0);
}

// Adds a row's results in the order of its choices. Blocks: [runs of 256 columns, rows].
KERNEL(256) void experts_combine(ExpertsArguments a) {
    const int row = block_index(1), column = block_index(0) * 256 + thread_index();
    if (column >= a.columns)
        return;
    float *out = a.output + (size_t)row * (size_t)a.columns + column, sum = 0;
    for (int route = row * a.choices; route < (row + 1) * a.choices; route++)
        sum =
            fused(a.routing.weights[route], a.products[(size_t)route * (size_t)a.product_floats + (size_t)column], sum);
    *out = a.adds ? *out + sum : sum;
}
