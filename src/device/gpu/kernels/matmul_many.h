// A matmul of many rows, whose time is that of the matrix instructions. A block goes through the columns in stages. It
// unpacks each stage's weights once, into shared memory beside its rows, where every wave finds them. There are two
// buffers: while one is multiplied, the next stage is on its way into the other.
//
// A wave has a pair of panels, which for a gated pair are the same outputs of each matrix, and a share of the tiles.
#pragma once

#include "device/gpu/kernels/prepare.h"
#include "device/gpu/kernels/terms.h"

// Longer stages meet fewer barriers. F32 has little to do in each step. NVIDIA has few blocks on a core to cover for
// one that waits, and takes two steps where a block's 48 KiB hold them.
#define STAGE_STEPS(rows, outputs) ((rows) + (outputs) == 128 ? 4 : IS_NVIDIA && (rows) != 128 ? 2 : 1)

enum { MOST_WAVE_TILES = 4, MOST_COPIES = 2, MOST_STAGE_STEPS = 4, MOST_PLANES = 2 };

// A block's shape and its shared memory. All of it is constant in each compiled copy.
typedef struct {
    int rows, outputs, stage_steps;
    IN_SHARED StagedOperand *operands;            // [2 buffers, stage_steps, the tiles and then the panels]
    IN_SHARED float *strip_factors;               // [2 buffers, stage_steps, scales and totals, rows]
    IN_SHARED float *row_scales;                  // [rows], for this group
    IN_SHARED StagedOperand *strip_sums;          // [tiles], for this group
    IN_SHARED Words4 *first_words, *second_words; // [this group and the next, outputs], of Scales
    IN_SHARED uint32_t *factors;                  // likewise
} Staging;

// The arrays are apart so that a kernel is given only those that its format uses.
#define DECLARE_STAGING(unused, shape, rows, outputs)                                                         \
    SHARED StagedOperand operands_##shape[2 * STAGE_STEPS(rows, outputs) * ((rows) + (outputs)) / TILE_SIDE], \
        strip_sums_##shape[(rows) / TILE_SIDE];                                                               \
    SHARED _Alignas(16) float strip_factors_##shape[2 * STAGE_STEPS(rows, outputs) * 2 * (rows)],             \
        row_scales_##shape[rows];                                                                             \
    SHARED Words4 first_words_##shape[2 * (outputs)], second_words_##shape[2 * (outputs)];                    \
    SHARED uint32_t factors_##shape[2 * (outputs)];                                                           \
    INLINE Staging staging_##shape(void) {                                                                    \
        return (Staging){rows,                                                                                \
                         outputs,                                                                             \
                         STAGE_STEPS(rows, outputs),                                                          \
                         operands_##shape,                                                                    \
                         strip_factors_##shape,                                                               \
                         row_scales_##shape,                                                                  \
                         strip_sums_##shape,                                                                  \
                         first_words_##shape,                                                                 \
                         second_words_##shape,                                                                \
                         factors_##shape};                                                                    \
    }
FOLDED_SHAPES(DECLARE_STAGING, )
FLOAT_SHAPES(DECLARE_STAGING, )

// What a block works on.
typedef struct {
    Format format;
    Staging shared;
    const GpuProduct *products; // its own, and then the second of a gated pair
    bool gated;
    ExpertBatch batch; // the output's rows
    int first_column, groups;
    int wave;
    Lookup lookup;
} ManyBlock;

INLINE int waves_down(const ManyBlock *block) {
    return BLOCK_WAVES * PAIR_PANELS * PANEL_OUTPUTS / block->shared.outputs;
}

INLINE int wave_tiles(const ManyBlock *block) {
    return block->shared.rows / TILE_SIDE / waves_down(block);
}

// Tiles are dealt out in turn, so that the waves share a batch evenly however short it is.
INLINE int wave_tile(const ManyBlock *block, int i) {
    return (int)((unsigned)block->wave % (unsigned)waves_down(block)) + i * waves_down(block);
}

INLINE int wave_panel(const ManyBlock *block, int i) {
    return (int)((unsigned)block->wave / (unsigned)waves_down(block)) * PAIR_PANELS + i;
}

// Of the output.
INLINE int first_wave_column(const ManyBlock *block, int i) {
    return block->first_column + (wave_panel(block, i) >> block->gated) * PANEL_OUTPUTS;
}

// Only the shortest blocks skip what is past the last row: they are the ones that serve experts.
INLINE bool is_live(const ManyBlock *block, int i) {
    return block->shared.rows > BATCH_ITEMS || wave_tile(block, i) * TILE_SIDE < fresh(block->batch.count);
}

INLINE IN_SHARED StagedOperand *staged_at(const ManyBlock *block, int step, bool is_panel) {
    const Staging *shared = &block->shared;
    const int operands = (shared->rows + shared->outputs) / TILE_SIDE;
    return &shared->operands[step % (2 * shared->stage_steps) * operands + (is_panel ? shared->rows / TILE_SIDE : 0)];
}

INLINE IN_SHARED Words4 *staged_words(const ManyBlock *block, int i) {
    return i ? block->shared.second_words : block->shared.first_words;
}

INLINE IN_SHARED float *strip_factors_at(const ManyBlock *block, int step) {
    return &block->shared.strip_factors[step % (2 * block->shared.stage_steps) * 2 * block->shared.rows];
}

// Staging.

// A thread's place in the block's input and weights, and what it has in flight. It copies the same chunks of rows at
// every step, and unpacks the same words of one output.
typedef struct {
    const uint8_t *records;        // this group's, of the first tile that the block may read; the same in every lane
    unsigned chunks[MOST_COPIES];  // from there, in the first operand
    unsigned factors[MOST_COPIES]; // the first scale of each chunk's row, or for a second half its first total
    const uint8_t *weights;        // this group of its panel; or if they are not integers, its chunk of that
    Words4 begun[MOST_STAGE_STEPS][MOST_COPIES + 1];
    float begun_factors[MOST_STAGE_STEPS][MOST_COPIES];
    Planes planes[MOST_PLANES];
} Feed;

// Chunk `copy` of a thread's, among the two for each row or output.
INLINE unsigned chunk_item(int copy) {
    return (unsigned)(thread_index() + copy * BLOCK_THREADS) / 2;
}

INLINE unsigned chunk_half(void) {
    return (unsigned)thread_index() % 2;
}

INLINE int copies_for(int items) {
    return DIVIDE_UP(2 * items, BLOCK_THREADS);
}

INLINE bool has_chunks(const ManyBlock *block, int items) {
    return 2 * items >= BLOCK_THREADS || fresh(block->wave) < 2 * items / WAVE;
}

// Where a chunk is in an operand in global memory.
INLINE unsigned chunk_offset(Format format, unsigned item) {
    return arithmetic_of(format) == FLOATS ? chunk_half() * CHUNK_BYTES + item * 16
                                           : item * ITEM_BYTES + chunk_half() * 16;
}

INLINE IN_SHARED Words4 *row_chunk_in(IN_SHARED StagedOperand *tiles, int copy) {
    const unsigned row = chunk_item(copy);
    return &tiles[row / TILE_SIDE].chunks[staged_chunk(staged_row(row % TILE_SIDE), chunk_half())];
}

INLINE IN_SHARED Words4 *output_chunk_in(IN_SHARED StagedOperand *panels) {
    return &panels[chunk_item(0) / PANEL_OUTPUTS].chunks[staged_chunk(chunk_item(0) % PANEL_OUTPUTS, chunk_half())];
}

// The output whose integers a thread unpacks, and its values of t (abi.h).
INLINE unsigned own_output(const ManyBlock *block) {
    return (unsigned)thread_index() % (unsigned)block->shared.outputs;
}

INLINE int own_planes(const ManyBlock *block) {
    return 4 * block->shared.outputs / BLOCK_THREADS;
}

INLINE int first_own_t(const ManyBlock *block) {
    return block->wave / (block->shared.outputs / WAVE) * own_planes(block);
}

// Rows past the batch's last repeat it.
INLINE Feed start_feed(const ManyBlock *block, const int32_t *sources) {
    const Format format = block->format;
    const GpuProduct *product = block->products;
    const unsigned tile_stride = (unsigned)(product->input_groups * record_bytes(form_for(format.layout)));
    const unsigned first_tile = sources ? 0 : (unsigned)block->batch.first_item / TILE_SIDE;
    Feed feed = {.records = product->input + first_tile * (size_t)tile_stride};
    UNROLLED (copy, copies_for(block->shared.rows)) {
        const int item = block->batch.first_item + MIN((int)chunk_item(copy), block->batch.count - 1);
        const unsigned row = (unsigned)(sources ? sources[item] : item),
                       record = (row / TILE_SIDE - first_tile) * tile_stride;
        const bool takes_totals = arithmetic_of(format) == STRIP_SCALED && chunk_half();
        feed.chunks[copy] = record + chunk_offset(format, row % TILE_SIDE);
        feed.factors[copy] = record + (takes_totals ? (unsigned)offsetof(Int8Record, totals) : scales_offset(format)) +
                             row % TILE_SIDE * (unsigned)sizeof(float);
    }
    const unsigned output = has_integers(format) ? own_output(block) : chunk_item(0), panel = output / PANEL_OUTPUTS;
    const int first_panel = block->first_column / PANEL_OUTPUTS;
    feed.weights =
        panel_weights(product, format.layout, block->batch.expert, first_panel + (int)(panel >> block->gated));
    if (block->gated && panel % 2)
        feed.weights += product[1].weights - product->weights;
    if (!has_integers(format))
        feed.weights += chunk_offset(format, output % PANEL_OUTPUTS);
    return feed;
}

// After the last group there is no other, so the last stage stages the same one again, for nobody.
INLINE void move_feed(const ManyBlock *block, Feed *feed, bool has_next) {
    feed->records += has_next ? record_bytes(form_for(block->format.layout)) : 0;
    feed->weights += has_next ? group_bytes(scheme_of(block->format.layout)) : 0;
}

// An offset from an address that the whole wave shares. Widened where it is used, and not long before, it takes one
// register, and the load or store adds it for nothing.
INLINE size_t lane_bytes(unsigned *offset) { // NOLINT(readability-non-const-parameter): a GPU's SETTLE writes it
    SETTLE(*offset);
    return *offset;
}

INLINE const void *in_records(const Feed *feed, int offset, unsigned *lane_offset) {
    return feed->records + lane_bytes(lane_offset) + offset;
}

// Where there are registers to hold them, AMD asks for two stages' rows at once, and so waits half as often.
INLINE int fetched_steps(const ManyBlock *block) {
    const bool has_room = block->format.folds || (has_integers(block->format) && block->shared.rows == BATCH_ITEMS);
    return has_room && !IS_NVIDIA ? 2 : block->shared.stage_steps;
}

// Asks for the stage that starts at step `first` of the feed's group.
INLINE void begin_stage(const ManyBlock *block, Feed *feed, int first) {
    const Format format = block->format;
    const int steps = fetched_steps(block);
    if ((steps == block->shared.stage_steps || first % steps == 0) && has_chunks(block, block->shared.rows))
        UNROLLED (i, steps)
            UNROLLED (copy, copies_for(block->shared.rows)) {
                feed->begun[i][copy] = begin_copy(row_chunk_in(staged_at(block, first + i, false), copy),
                                                  in_records(feed, (first + i) * OPERAND_BYTES, &feed->chunks[copy]));
                if (arithmetic_of(format) == STRIP_SCALED)
                    feed->begun_factors[i][copy] = *(const float *)in_records(
                        feed, (first + i) * TILE_SIDE * (int)sizeof(float), &feed->factors[copy]);
            }
    if (!has_integers(format) && has_chunks(block, block->shared.outputs))
        UNROLLED (i, steps)
            feed->begun[i][MOST_COPIES] = begin_copy(output_chunk_in(staged_at(block, first + i, true)),
                                                     (const Words4 *)(feed->weights + (first + i) * OPERAND_BYTES));
    UNROLLED (t, has_integers(format) && first % 4 == 0 ? own_planes(block) : 0)
        feed->planes[t] = load_planes(scheme_of(format.layout), feed->weights, first / 4, first_own_t(block) + t,
                                      (int)(own_output(block) % PANEL_OUTPUTS));
}

INLINE void unpack_step(const ManyBlock *block, const Feed *feed, int group, int strip) {
    const unsigned output = own_output(block), place = (unsigned)int8_word_place(first_own_t(block));
    const unsigned index = (unsigned)(group % 2 * block->shared.outputs) + output;
    const uint32_t line = block->format.folds ? staged_words(block, strip / 4)[index][strip % 4] : 0;
    IN_SHARED StagedOperand *panel = &staged_at(block, strip, true)[output / PANEL_OUTPUTS];
    IN_SHARED uint32_t *words =
        (IN_SHARED uint32_t *)&panel->chunks[staged_chunk(output % PANEL_OUTPUTS, place / 4)] + place % 4;
    UNROLLED (h, 2)
        UNROLLED (t, own_planes(block)) {
            const unsigned further = (unsigned)int8_word_place(4 * h + t);
            words[4 * staged_chunk(0, further / 4) + further % 4] =
                code_word(block->format, block->lookup, feed->planes[t], line, strip, h);
        }
}

// Puts that stage into shared memory, where it may be read after a barrier.
INLINE void end_stage(const ManyBlock *block, const Feed *feed, int group, int first) {
    const int steps = block->shared.stage_steps,
              held = fetched_steps(block) == steps ? 0 : first % fetched_steps(block);
    UNROLLED (i, has_integers(block->format) ? steps : 0)
        unpack_step(block, feed, group, first + i);
    if (!has_integers(block->format) && has_chunks(block, block->shared.outputs))
        UNROLLED (i, steps)
            end_copy(output_chunk_in(staged_at(block, first + i, true)), feed->begun[i][MOST_COPIES]);
    if (has_chunks(block, block->shared.rows))
        UNROLLED (i, steps)
            UNROLLED (copy, copies_for(block->shared.rows)) {
                end_copy(row_chunk_in(staged_at(block, first + i, false), copy), feed->begun[held + i][copy]);
                if (arithmetic_of(block->format) == STRIP_SCALED)
                    strip_factors_at(block, first + i)[chunk_half() * block->shared.rows + chunk_item(copy)] =
                        feed->begun_factors[held + i][copy];
            }
}

// One thread for each output reads its scales and makes them ready, for all the others.
INLINE bool reads_scales(const ManyBlock *block) {
    return has_integers(block->format) && block->wave < block->shared.outputs / WAVE;
}

INLINE bool has_second_words(Format format) {
    const Scheme scheme = scheme_of(format.layout);
    return format.folds || (scheme.minimums && !scheme.half_strips);
}

INLINE bool has_factors(Format format) {
    const Scheme scheme = scheme_of(format.layout);
    return format.folds || (scheme.sub_scales && !has_six_bit_subs(scheme));
}

INLINE void stage_scales(const ManyBlock *block, int group, Scales loaded) {
    const Format format = block->format;
    const int index = group % 2 * block->shared.outputs + thread_index();
    const Scales scales = ready_scales(format, block->lookup, loaded);
    UNROLLED (i, 1 + has_second_words(format))
        staged_words(block, i)[index] = scales.words[i];
    if (has_factors(format))
        block->shared.factors[index] = scales.factors;
}

// What is needed once in a group: the rows' factors for its end, and the outputs' scales for the next.
typedef struct {
    Words4 strip_sums[MOST_COPIES];
    float row_scales[MOST_COPIES];
    Scales scales;
} GroupFeed;

INLINE GroupFeed begin_group(const ManyBlock *block, Feed *feed, bool has_next) {
    const Format format = block->format;
    const Scheme scheme = scheme_of(format.layout);
    GroupFeed begun = {0};
    UNROLLED (copy, copies_for(block->shared.rows)) {
        if (needs_strip_sums(format) && has_chunks(block, block->shared.rows))
            begun.strip_sums[copy] = begin_copy(row_chunk_in(block->shared.strip_sums, copy),
                                                in_records(feed, offsetof(Int8Record, sums), &feed->chunks[copy]));
        if (has_row_scales(format) && has_chunks(block, block->shared.rows))
            begun.row_scales[copy] = *(const float *)in_records(feed, 0, &feed->factors[copy]);
    }
    if (reads_scales(block))
        begun.scales =
            load_scales(scheme, feed->weights + (has_next ? group_bytes(scheme) : 0), lane_index() % PANEL_OUTPUTS);
    return begun;
}

INLINE void end_group(const ManyBlock *block, int group, const GroupFeed *begun) {
    UNROLLED (copy, copies_for(block->shared.rows)) {
        if (needs_strip_sums(block->format) && has_chunks(block, block->shared.rows))
            end_copy(row_chunk_in(block->shared.strip_sums, copy), begun->strip_sums[copy]);
        if (has_row_scales(block->format) && has_chunks(block, block->shared.rows))
            block->shared.row_scales[chunk_item(copy)] = begun->row_scales[copy];
    }
    if (reads_scales(block))
        stage_scales(block, group + 1, begun->scales);
}

// Multiplying.

typedef struct {
    Sums sums[MOST_WAVE_TILES][PAIR_PANELS];
    FloatTile totals[MOST_WAVE_TILES][PAIR_PANELS];
    IntTile zeros;
} Patch;

// The compiler reads only the words that are then used.
INLINE PanelScales staged_scales(const ManyBlock *block, int group, int panel) {
    const Format format = block->format;
    PanelScales scales = {0};
    UNROLLED (item, has_integers(format) ? LANE_ITEMS : 0) {
        const int index =
            group % 2 * block->shared.outputs + wave_panel(block, panel) * PANEL_OUTPUTS + lane_column(item);
        UNROLLED (i, 1 + has_second_words(format))
            scales.items[item].words[i] = staged_words(block, i)[index];
        if (has_factors(format))
            scales.items[item].factors = block->shared.factors[index];
    }
    return scales;
}

INLINE FloatTile staged_row_factors(IN_SHARED const float *factors, int tile) {
    return ROW_FACTORS((IN_SHARED const Floats4 *)&factors[tile * TILE_SIDE + lane_first_row()]);
}

INLINE RowStep staged_row_step(const ManyBlock *block, int step, int tile) {
    RowStep rows = {.values = load_staged(&staged_at(block, step, false)[tile])};
    if (arithmetic_of(block->format) == STRIP_SCALED) {
        rows.scales = staged_row_factors(strip_factors_at(block, step), tile);
        rows.totals = staged_row_factors(strip_factors_at(block, step) + block->shared.rows, tile);
    }
    return rows;
}

// A wave asks for as many tiles at once as its registers allow, and so waits for shared memory once.
INLINE void multiply_step(const ManyBlock *block, int group, int step, Patch *patch) {
    const Format format = block->format;
    Operand weights[PAIR_PANELS];
    PanelScales scales[PAIR_PANELS];
    UNROLLED (panel, PAIR_PANELS) {
        weights[panel] = load_staged(&staged_at(block, step, true)[wave_panel(block, panel)]);
        scales[panel] = staged_scales(block, group, panel);
    }
    const int at_once = IS_RDNA3 || arithmetic_of(format) == STRIP_SCALED || (IS_NVIDIA && !format.folds) ? 1 : 2;
    UNROLLED (run, wave_tiles(block) / at_once) {
        RowStep rows[MOST_WAVE_TILES];
        UNROLLED (i, at_once)
            rows[i] = staged_row_step(block, step, wave_tile(block, run * at_once + i));
        schedule_fence();
        UNROLLED (i, at_once)
            if (is_live(block, run * at_once + i))
                UNROLLED (panel, PAIR_PANELS) {
                    Sums *sums = &patch->sums[run * at_once + i][panel];
                    add_step(format, block->lookup, &scales[panel], step, rows[i], weights[panel], patch->zeros, sums);
                    settle_sums(format, sums);
                    if (IS_RDNA3 && !format.folds)
                        schedule_fence();
                }
    }
}

// The wave's first so many panels share what it reads of the rows, since shared memory is what limits F32.
INLINE void multiply_float_stage(const ManyBlock *block, int first, int panels, Patch *patch) {
    UNROLLED (quad, 2 * block->shared.stage_steps) {
        const int step = first + quad / 2;
        IN_SHARED const StagedOperand *rows = &staged_at(block, step, false)[wave_tile(block, 0)];
        UNROLLED (panel, panels) {
            IN_SHARED const StagedOperand *weights = &staged_at(block, step, true)[wave_panel(block, panel)];
            FloatTile *sums = &patch->sums[0][panel].floats;
            UNROLLED (i, 8) {
                const unsigned row = staged_row((unsigned)lane_first_row()) + staged_row((unsigned)i % LANE_ROWS);
                const unsigned output = (unsigned)lane_column(element_item(i));
                (*sums)[i] = add_quad((Floats4)weights->chunks[staged_chunk(output, quad % 2U)],
                                      (Floats4)rows->chunks[staged_chunk(row, quad % 2U)], (*sums)[i]);
            }
        }
        UNROLLED (panel, panels)
            SETTLE(patch->sums[0][panel].floats);
        schedule_fence();
    }
}

INLINE void add_terms(const ManyBlock *block, int group, Patch *patch) {
    const Format format = block->format;
    UNROLLED (panel, PAIR_PANELS) {
        FORGET_LOADS(); // the rows' factors are read again, which is cheaper than their registers
        const PanelScales scales = staged_scales(block, group, panel);
        UNROLLED (i, wave_tiles(block)) {
            const int tile = wave_tile(block, i);
            const Operand strip_sums =
                needs_strip_sums(format) ? load_staged(&block->shared.strip_sums[tile]) : (Operand){0};
            const FloatTile row_scales =
                has_row_scales(format) ? staged_row_factors(block->shared.row_scales, tile) : 1 + (FloatTile){0};
            const FloatTile terms = terms_of(format, block->lookup, &scales, strip_sums, patch->sums[i][panel]);
            UNROLLED (k, 8)
                patch->totals[i][panel][k] = add_term(terms[k], row_scales[k], patch->totals[i][panel][k]);
            SETTLE(patch->totals[i][panel]);
            if (i % 2 || IS_RDNA3)
                schedule_fence();
        }
    }
}

// Multiplies the stage that starts at step `first`, and stages the next.
INLINE void run_stage(const ManyBlock *block, Feed *feed, int group, int first, Patch *patch) {
    const int steps = steps_of(block->format), next = (first + block->shared.stage_steps) % steps;
    const bool has_next = group + 1 < block->groups;
    if (next == 0)
        move_feed(block, feed, has_next);
    begin_stage(block, feed, next);
    GroupFeed begun = {0};
    if (next == steps / 2)
        begun = begin_group(block, feed, has_next);
    schedule_fence();
    if (arithmetic_of(block->format) != FLOATS)
        UNROLLED (i, block->shared.stage_steps)
            multiply_step(block, group, first + i, patch);
    else if (first_wave_column(block, 1) < block->products->outputs)
        multiply_float_stage(block, first, PAIR_PANELS, patch);
    else if (first_wave_column(block, 0) < block->products->outputs) // F32 matrices are narrow
        multiply_float_stage(block, first, 1, patch);
    if (next == 0)
        add_terms(block, group, patch);
    schedule_fence();
    end_stage(block, feed, next ? group : group + 1, next);
    if (next == steps / 2)
        end_group(block, group, &begun);
    block_barrier();
}

INLINE void multiply_groups(const ManyBlock *block, const int32_t *sources, Patch *patch) {
    const int stage_steps = block->shared.stage_steps, stages = steps_of(block->format) / stage_steps;
    Feed feed = start_feed(block, sources);
    begin_stage(block, &feed, 0);
    if (reads_scales(block))
        stage_scales(block, 0,
                     load_scales(scheme_of(block->format.layout), feed.weights, lane_index() % PANEL_OUTPUTS));
    if (block->format.folds)
        block_barrier();
    end_stage(block, &feed, 0, 0);
    block_barrier();
    ROLLED for (int group = 0; group < block->groups; group++) {
        UNROLLED (i, wave_tiles(block))
            UNROLLED (panel, PAIR_PANELS)
                patch->sums[i][panel] = first_sums(block->format);
        if (has_integers(block->format)) { // whose steps each have their own shifts
            UNROLLED (stage, stages)
                run_stage(block, &feed, group, stage * stage_steps, patch);
        } else {
            ROLLED for (int stage = 0; stage < stages; stage++)
                run_stage(block, &feed, group, stage * stage_steps, patch);
        }
    }
}

// Finishing. A wave's tiles pass through the first ones' registers a few at a time, in rolled loops, since this code
// would otherwise be several times the size of the multiplying.

enum { FINISHED_TILES = 2 };

// Where a lane's elements of a tile go.
typedef struct {
    char *first_row; // of the tile; the same in every lane
    size_t row_bytes;
    unsigned offsets[LANE_ITEMS]; // of each item's first row
    int rows[LANE_ITEMS];         // how many of the item's rows are there
} TilePlace;

INLINE TilePlace place_of(const ManyBlock *block, int i, int panel) {
    const GpuProduct *product = block->products;
    const int row = wave_tile(block, i) * TILE_SIDE;
    TilePlace place = {.row_bytes = (unsigned)product->output_stride * sizeof(float)};
    place.first_row = (char *)product->output + (size_t)(block->batch.first_item + row) * place.row_bytes;
    UNROLLED (item, LANE_ITEMS) {
        const int column = first_wave_column(block, panel) + lane_column(item);
        place.offsets[item] = (unsigned)(lane_first_row() * product->output_stride + column) * (unsigned)sizeof(float);
        place.rows[item] = column < product->outputs ? block->batch.count - row - lane_first_row() : 0;
    }
    return place;
}

INLINE void move_rows(TilePlace place, int item, int rows, FloatTile *values, bool stores) {
    unsigned offset = place.offsets[item];
    UNROLLED (row, LANE_ROWS) {
        if (row >= rows)
            continue;
        float *at = (float *)(place.first_row + row * place.row_bytes + lane_bytes(&offset));
        if (stores)
            *at = (*values)[item * LANE_ROWS + row];
        else
            (*values)[item * LANE_ROWS + row] = *at;
    }
}

// A lane seldom lacks any row, and then need not test each.
INLINE void move_tile(TilePlace place, FloatTile *values, bool stores) {
    UNROLLED (item, LANE_ITEMS)
        if (place.rows[item] >= LANE_ROWS) {
            move_rows(place, item, LANE_ROWS, values, stores);
            FORGET_LOADS(); // or the compiler merges the two ways again
        } else {
            move_rows(place, item, place.rows[item], values, stores);
        }
}

INLINE void activate_patch(const ManyBlock *block, Patch *patch) {
    const int tiles = wave_tiles(block);
    ROLLED for (int turn = 0; turn < PAIR_PANELS; turn++) {
        ROLLED for (int left = tiles; left > 0; left--) {
            FloatTile values = patch->totals[0][0];
            UNROLLED (k, 8)
                values[k] = activate(block->products->activation, values[k]);
            UNROLLED (i, tiles - 1)
                patch->totals[i][0] = patch->totals[i + 1][0];
            patch->totals[tiles - 1][0] = values;
        }
        if (block->gated)
            break;
        UNROLLED (i, tiles) {
            const FloatTile first = patch->totals[i][0];
            patch->totals[i][0] = patch->totals[i][1];
            patch->totals[i][1] = first;
        }
    }
}

// Every load comes before the first store, which it might otherwise wait for.
INLINE void store_tiles(const ManyBlock *block, int first, int count, FloatTile (*values)[PAIR_PANELS]) {
    const Finish finish = block->products->finish;
    if (finish != FINISH_STORE) {
        FloatTile before[FINISHED_TILES][PAIR_PANELS] = {0};
        UNROLLED (i, count * PAIR_PANELS)
            move_tile(place_of(block, first + i / 2, i % 2), &before[i / 2][i % 2], false);
        if (finish == FINISH_ADD)
            UNROLLED (i, count * PAIR_PANELS)
                values[i / 2][i % 2] += before[i / 2][i % 2];
        else
            UNROLLED (i, count * PAIR_PANELS)
                values[i / 2][i % 2] *= before[i / 2][i % 2];
    }
    UNROLLED (i, count * PAIR_PANELS)
        if (i % 2 == 0 || !block->gated)
            move_tile(place_of(block, first + i / 2, i % 2), &values[i / 2][i % 2], true);
}

INLINE void finish_patch(const ManyBlock *block, Patch *patch) {
    const int tiles = wave_tiles(block), at_once = MIN(tiles, FINISHED_TILES);
    UNROLLED (panel, PAIR_PANELS) {
        const GpuProduct *product = &block->products[block->gated ? panel : 0];
        if (!product->bias)
            continue;
        UNROLLED (item, LANE_ITEMS) {
            const float bias = bias_at(product, first_wave_column(block, panel) + lane_column(item));
            UNROLLED (i, tiles)
                UNROLLED (row, LANE_ROWS)
                    patch->totals[i][panel][item * LANE_ROWS + row] += bias;
        }
    }
    if (block->products->activation != ACTIVATION_NONE)
        activate_patch(block, patch);
    if (block->gated)
        UNROLLED (i, tiles)
            patch->totals[i][0] *= patch->totals[i][1];
    ROLLED for (int first = 0; first < tiles; first += at_once) {
        store_tiles(block, first, at_once, patch->totals);
        UNROLLED (i, tiles - at_once)
            UNROLLED (panel, PAIR_PANELS)
                patch->totals[i][panel] = patch->totals[i + at_once][panel];
    }
}

// Blocks: [runs of rows, each product's runs of outputs], so that those which share weights run together. With experts
// it is the rows that are shared: [runs of outputs, batches].
INLINE void multiply_many(const ManyArguments *a, Format format, Staging shared) {
    const GpuMatmul *matmul = &a->matmul;
    const int index = matmul->batches ? block_index(1) : block_index(0), first_row = index * shared.rows;
    const int columns = shared.outputs >> matmul->gated;
    int number = matmul->batches ? block_index(0) : block_index(1);
    const GpuProduct *products = &matmul->products[find_product(matmul, &number)];
    const ManyBlock block = {
        .format = format,
        .shared = shared,
        .products = products,
        .gated = matmul->gated,
        .batch = matmul->batches ? matmul->batches[index]
                                 : (ExpertBatch){0, first_row, MIN(matmul->rows - first_row, shared.rows), ~0U},
        .first_column = number * columns,
        .groups = products->groups,
        .wave = wave_index(),
        .lookup = lookup_of(products->palette),
    };
    if (block.batch.count == 0)
        return;
    Patch patch = {0};
    if (!IS_NVIDIA && shared.rows == BATCH_ITEMS)
        SETTLE(patch.zeros); // or they are made again behind each tile's branch
    multiply_groups(&block, a->sources, &patch);
    if (is_live(&block, 0))
        finish_patch(&block, &patch);
    if (matmul->next.input)
        prepare_gated_if_last(matmul, products->outputs, block.batch, index, block.first_column, columns);
}

#define DEFINE_MANY(format, layout, folds, shape, rows, outputs)            \
    KERNEL(BLOCK_THREADS) void matmul_##shape##_##format(ManyArguments a) { \
        multiply_many(&a, (Format){layout, folds}, staging_##shape());      \
    }
#define DEFINE_FORMAT(unused, format, layout, folds, SHAPES) SHAPES(DEFINE_MANY, format, layout, folds)
EACH_FORMAT(DEFINE_FORMAT, )
