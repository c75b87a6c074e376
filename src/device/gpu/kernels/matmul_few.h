// A matmul of up to 64 rows, whose time is that of reading the weights. To keep many reads in flight, a block's waves
// take different groups of the same few panels, straight from memory. They leave their terms in shared memory, where
// each thread adds up one element's in order.
//
// One kernel serves every format, so that one launch serves a layer's projections even when their types are mixed.
#pragma once

#include "device/gpu/kernels/experts.h"
#include "device/gpu/kernels/terms.h"

// One tile's terms for one group.
typedef struct {
    float terms[TILE_SIDE][PANEL_OUTPUTS];
    float row_scales[TILE_SIDE];
} Slot;

SHARED Slot slots_of_one_tile[3 * BLOCK_WAVES], slots_of_several_tiles[FEW_TILES * BLOCK_WAVES];

// A wave's work on one group of one panel. It fills a slot for each tile.
typedef struct {
    const uint8_t *weights, *records;
    size_t tile_stride; // between the records
    int rows, tiles;
    Lookup lookup;
    IN_SHARED Slot *slots;
} GroupTask;

INLINE RowStep load_row_step(Format format, const uint8_t *record, int step, int last_row) {
    RowStep rows = {.values = load_rows(record + step * OPERAND_BYTES, last_row)};
    if (arithmetic_of(format) == STRIP_SCALED) {
        const Int8Record *own = (const Int8Record *)record;
        rows.scales = ROW_FACTORS((const Floats4 *)&own->scales[step][lane_first_row()]);
        rows.totals = ROW_FACTORS((const Floats4 *)&own->totals[step][lane_first_row()]);
    }
    return rows;
}

// What the end of a tile's group needs from its record. It is asked for with the rest, and not waited for apart.
typedef struct {
    Operand strip_sums;
    float row_scale; // of the row with the lane's number
} TileEnd;

INLINE TileEnd load_tile_end(Format format, const uint8_t *record, int last_row) {
    TileEnd end = {.row_scale = 1};
    if (needs_strip_sums(format))
        end.strip_sums = load_rows(((const Int8Record *)record)->sums, last_row);
    if (has_row_scales(format))
        end.row_scale = ((const float *)(record + scales_offset(format)))[lane_index() % TILE_SIDE];
    return end;
}

INLINE void fill_slot(IN_SHARED Slot *slot, FloatTile terms, float row_scale) {
    UNROLLED (i, 8)
        slot->terms[element_row(i)][lane_column(element_item(i))] = terms[i];
    slot->row_scales[lane_index() % TILE_SIDE] = row_scale;
}

// Of rows: as many as the registers hold beside the weights. RDNA3 has every operand twice.
INLINE int steps_in_flight(Format format) {
    const bool is_heavy = arithmetic_of(format) == STRIP_SCALED;
    return (IS_RDNA4 ? 8 : 4) >> is_heavy;
}

// The weights are loaded once. With several tiles, the compiler also unpacks them once, ahead of the loop.
INLINE void multiply_integers(Format format, GroupTask task) {
    const Scheme scheme = scheme_of(format.layout);
    const int steps_at_once = steps_in_flight(format);
    PanelScales scales;
    Planes planes[2][LANE_ITEMS][HALF_WORDS];
    UNROLLED (item, LANE_ITEMS) {
        scales.items[item] = load_scales(scheme, task.weights, lane_column(item));
        UNROLLED (half, 2)
            UNROLLED (t, HALF_WORDS)
                planes[half][item][t] =
                    load_planes(scheme, task.weights, half, lane_part() * HALF_WORDS + t, lane_column(item));
    }
    UNROLLED (item, LANE_ITEMS) {
        scales.items[item] = ready_scales(format, task.lookup, scales.items[item]);
        if (LANE_ITEMS > 1 && format.folds) { // there are registers to fold only one at a time
            SETTLE(scales.items[item].words);
            schedule_fence();
        }
    }
    ROLLED for (int tile = 0; tile < task.tiles; tile++, task.records += task.tile_stride) {
        const int last_row = task.rows - 1 - tile * TILE_SIDE;
        const TileEnd end = load_tile_end(format, task.records, last_row);
        Sums sums = first_sums(format);
        RowStep rows[GROUP_STRIPS];
        UNROLLED (strip, GROUP_STRIPS) {
            UNROLLED (ahead, strip % steps_at_once ? 0 : steps_at_once)
                rows[strip + ahead] = load_row_step(format, task.records, strip + ahead, last_row);
            Operand codes = {0};
            UNROLLED (item, LANE_ITEMS)
                UNROLLED (word, PART_WORDS)
                    codes.items[item][word] =
                        code_word(format, task.lookup, planes[strip / 4][item][word % HALF_WORDS],
                                  scales.items[item].words[strip / 4][strip % 4], strip, word / HALF_WORDS);
            add_step(format, task.lookup, &scales, strip, rows[strip], codes, (IntTile){0}, &sums);
            if ((strip + 1) % (IS_NVIDIA ? 2 : steps_at_once) == 0) { // NVIDIA would keep all of their products
                settle_sums(format, &sums);
                schedule_fence();
            }
        }
        fill_slot(&task.slots[tile], terms_of(format, task.lookup, &scales, end.strip_sums, sums), end.row_scale);
    }
}

// A group of halves would fill the registers, so later tiles read it again, from the cache.
INLINE void multiply_halves(Format format, GroupTask task) {
    enum { STEPS_AT_ONCE = IS_RDNA3 ? 4 : 8 };
    ROLLED for (int tile = 0; tile < task.tiles; tile++, task.records += task.tile_stride) {
        const int last_row = task.rows - 1 - tile * TILE_SIDE;
        const TileEnd end = load_tile_end(format, task.records, last_row);
        Sums sums = {0};
        ROLLED for (int first = 0; first < steps_of(format); first += STEPS_AT_ONCE)
            UNROLLED (step, STEPS_AT_ONCE)
                add_step(format, task.lookup, NULL, 0, load_row_step(format, task.records, first + step, last_row),
                         load_columns(task.weights + (first + step) * OPERAND_BYTES), (IntTile){0}, &sums);
        fill_slot(&task.slots[tile], sums.floats, end.row_scale);
    }
}

// A lane has one output of every other row. It keeps a run of the output's weights while it takes its rows through
// them.
INLINE void multiply_floats(GroupTask task) {
    enum { QUADS_AT_ONCE = IS_NVIDIA ? 8 : 16 };
    const int output = lane_index() % PANEL_OUTPUTS;
    ROLLED for (int first = 0; first < GROUP_COLUMNS / 4; first += QUADS_AT_ONCE) {
        Floats4 weights[QUADS_AT_ONCE];
        UNROLLED (quad, QUADS_AT_ONCE)
            weights[quad] = (Floats4)load_chunk(task.weights + first * CHUNK_BYTES, quad, output);
        ROLLED for (int pair = 0; pair < task.rows; pair += 2) {
            const int item = pair % TILE_SIDE + lane_index() / PANEL_OUTPUTS;
            const uint8_t *quads = task.records + (size_t)(pair / TILE_SIDE) * task.tile_stride + first * CHUNK_BYTES;
            Floats4 values[QUADS_AT_ONCE];
            UNROLLED (quad, QUADS_AT_ONCE)
                values[quad] = (Floats4)load_chunk(quads, quad, item);
            schedule_fence();
            IN_SHARED Slot *slot = &task.slots[pair / TILE_SIDE];
            float sum = first ? slot->terms[item][output] : 0;
            UNROLLED (quad, QUADS_AT_ONCE)
                sum = add_quad(weights[quad], values[quad], sum);
            slot->terms[item][output] = sum;
            slot->row_scales[item] = 1;
        }
    }
}

// What a block works on. Its ways are the panels of weights that it has side by side: one for each panel of the output,
// or two if they are gated. Each way has the same share of the waves, and each round fills every slot.
typedef struct {
    const GpuProduct *products; // its own, and then the second of a gated pair
    ExpertBatch batch;          // the output's rows
    int first_input_tile, first_panel;
    int tiles, way_bits;
    int round_groups, slot_count;
    IN_SHARED Slot *slots; // [round_groups, ways, tiles]
} FewBlock;

INLINE void compute_round(Format format, const FewBlock *block, const GpuProduct *product, int panel, int first_group) {
    const size_t record = (size_t)record_bytes(form_for(format.layout)), tile_stride = product->input_groups * record;
    const uint8_t *weights = panel_weights(product, format.layout, block->batch.expert, panel);
    const int tasks = MIN(block->round_groups, product->groups - first_group) << block->way_bits;
    ROLLED for (int index = wave_index(); index < tasks; index += BLOCK_WAVES) {
        const int group = first_group + (index >> block->way_bits), slot = index * block->tiles;
        ASSUME(slot >= 0 && slot < block->slot_count);
        const GroupTask task = {weights + group * group_bytes(scheme_of(format.layout)),
                                product->input + block->first_input_tile * tile_stride + group * record,
                                tile_stride,
                                block->batch.count,
                                block->tiles,
                                lookup_of(product->palette),
                                &block->slots[slot]};
        if (has_integers(format))
            multiply_integers(format, task);
        else if (arithmetic_of(format) == HALVES)
            multiply_halves(format, task);
        else
            multiply_floats(task);
    }
}

// A thread has the same element of each way's tiles.
enum { MOST_TOTALS = 2 * FEW_TILES };

// Registers cannot be indexed.
INLINE float total_at(const float totals[MOST_TOTALS], int most_totals, int index) {
    float total = 0;
    UNROLLED (i, most_totals)
        total = i == index ? totals[i] : total;
    return total;
}

INLINE void add_round(const FewBlock *block, int groups, int most_totals, float totals[MOST_TOTALS]) {
    const int row = thread_index() / PANEL_OUTPUTS, column = thread_index() % PANEL_OUTPUTS;
    const int count = block->tiles << block->way_bits;
    ROLLED for (int i = 0; i < count; i++) {
        float total = total_at(totals, most_totals, i);
        UNROLL_BY(4) for (int group = 0; group < groups; group++) {
            IN_SHARED const Slot *slot = &block->slots[group * count + i];
            total = add_term(slot->terms[row][column], slot->row_scales[row], total);
        }
        UNROLLED (k, most_totals)
            totals[k] = k == i ? total : totals[k];
    }
}

INLINE void sum_rounds(Format format, const FewBlock *block, bool gated, int most_totals, float totals[MOST_TOTALS]) {
    const int way = wave_index() & ((1 << block->way_bits) - 1), panel = block->first_panel + (way >> gated);
    const GpuProduct *product = &block->products[gated ? way % 2 : 0];
    ROLLED for (int first = 0; first < product->groups; first += block->round_groups) {
        if (first)
            block_barrier();
        compute_round(format, block, product, panel, first);
        block_barrier();
        if (thread_index() / PANEL_OUTPUTS < block->batch.count) // with one row, only the first wave
            add_round(block, MIN(block->round_groups, product->groups - first), most_totals, totals);
    }
}

// Were the format chosen inside the loop, every format's addresses would be kept in registers.
INLINE void sum_products(const FewBlock *block, bool gated, int most_totals, float totals[MOST_TOTALS]) {
    const Format format = block->products->format;
#define SUM_ROUNDS(unused, name, own_layout, own_folds, shapes)       \
    if (format.layout == (own_layout) && format.folds == (own_folds)) \
        sum_rounds((Format){own_layout, own_folds}, block, gated, most_totals, totals);
    EACH_FORMAT(SUM_ROUNDS, )
}

INLINE float biased(const GpuProduct *product, int column, float total) {
    return product->bias ? total + bias_at(product, column) : total;
}

INLINE void finish_few(const FewBlock *block, bool gated, int spread, const float totals[MOST_TOTALS]) {
    const GpuProduct *product = block->products;
    ROLLED for (int panel = 0; panel < spread; panel++) {
        ROLLED for (int tile = 0; tile < block->tiles; tile++) {
            const int row = tile * TILE_SIDE + thread_index() / PANEL_OUTPUTS;
            const int column = (block->first_panel + panel) * PANEL_OUTPUTS + thread_index() % PANEL_OUTPUTS;
            if (row >= block->batch.count || !(block->batch.takers >> row % 32 & 1) || column >= product->outputs)
                continue;
            const int index = (panel << gated) * block->tiles + tile;
            float value = activate(product->activation, biased(product, column, total_at(totals, MOST_TOTALS, index)));
            if (gated)
                value *= biased(product + 1, column, total_at(totals, MOST_TOTALS, index + block->tiles));
            float *out = product->output + (size_t)(block->batch.first_item + row) * (size_t)product->output_stride;
            if (product->finish != FINISH_STORE)
                value = product->finish == FINISH_ADD ? out[column] + value : out[column] * value;
            out[column] = value;
        }
    }
}

// The whole output is there once every block has arrived, those of unused batches too.
INLINE void finish_rows_if_last(const FewArguments *a) {
    const GpuMatmul *matmul = &a->matmul;
    const int batches = matmul->batches ? a->combine.routing.batch_count : 1;
    if (!is_last_to_arrive(matmul->arrivals, matmul->ends[GPU_PRODUCTS - 1] * batches))
        return;
    if (a->route.routing.rows) {
        route_row(&a->route, wave_index());
        block_barrier_for_memory();
        sort_routes(&a->route.routing);
    }
    const Preparation *next = matmul->batches ? &a->combine.next : &matmul->next;
    ROLLED for (int row = 0; row < matmul->rows; row++) {
        if (matmul->batches)
            combine_row(&a->combine, row);
        if (next->input)
            prepare_row(next, row);
    }
}

// Blocks: [each product's panels, `spread` to a block; runs of `most_tiles` tiles, or the experts' batches].
INLINE void multiply_few(const FewArguments *a, int most_tiles, IN_SHARED Slot *slots, int wave_slots) {
    const GpuMatmul *matmul = &a->matmul;
    const int first_row = block_index(1) * most_tiles * TILE_SIDE;
    const ExpertBatch batch =
        matmul->batches ? matmul->batches[block_index(1)]
                        : (ExpertBatch){0, first_row, MIN(matmul->rows - first_row, most_tiles * TILE_SIDE), ~0U};
    int number = block_index(0);
    const int index = find_product(matmul, &number) + (batch.expert == SHARED_EXPERT ? 2 : 0);
    ASSUME(index < GPU_PRODUCTS);
    const int tiles = most_tiles == 1 ? 1 : DIVIDE_UP(batch.count, TILE_SIDE);
    const int tasks_a_wave = tiles == 1 ? wave_slots : tiles == 2 ? wave_slots / 2 : 1;
    const int way_bits = a->spread / 2 + matmul->gated;
    const FewBlock block = {
        .products = &matmul->products[index],
        .batch = batch,
        .first_input_tile = matmul->batches && !a->reads_items ? 0 : batch.first_item / TILE_SIDE,
        .first_panel = number * a->spread,
        .tiles = tiles,
        .way_bits = way_bits,
        .round_groups = tasks_a_wave * BLOCK_WAVES >> way_bits,
        .slot_count = wave_slots * BLOCK_WAVES,
        .slots = slots,
    };
    const int first_column = block.first_panel * PANEL_OUTPUTS, width = block.products->outputs;
    const bool has_work = batch.count && first_column < width;
    if (has_work) {
        float totals[MOST_TOTALS] = {0};
        sum_products(&block, matmul->gated, most_tiles == 1 ? 4 : MOST_TOTALS, totals);
        finish_few(&block, matmul->gated, a->spread, totals);
    }
    if (matmul->gated && matmul->next.input && has_work)
        prepare_gated_if_last(matmul, width, batch, block_index(1), first_column, a->spread * PANEL_OUTPUTS);
    else if (!matmul->gated && most_tiles == 1 && (matmul->next.input || a->combine.products || a->route.routing.rows))
        finish_rows_if_last(a);
}

KERNEL(BLOCK_THREADS) void matmul_few_1(FewArguments a) {
    BLOCKS_TOGETHER(BLOCK_THREADS, 2);
    multiply_few(&a, 1, slots_of_one_tile, 3);
}

KERNEL(BLOCK_THREADS) void matmul_few_4(FewArguments a) {
    multiply_few(&a, FEW_TILES, slots_of_several_tiles, FEW_TILES);
}
