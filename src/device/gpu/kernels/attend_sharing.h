// Attention for many queries, whose time is that of the matrix instructions. Each of a block's waves has a tile of
// queries and all of the head's entries. They take two pages in a turn, whose K and then V they bring into shared
// memory together, as f16.
#pragma once

#include "device/gpu/kernels/attention.h"

enum { TURN_PAGES = 2, TURN_TILES = TURN_PAGES * PAGE_TILES };

// Brings the pages' keys or values, as [TURN_TILES, operands]. Two waves share each tile of tokens.
INLINE void stage_plane(const AttentionArguments *a, KvType type, bool values, int own_page, int operands,
                        IN_SHARED StagedOperand *staged) {
    const int tile = wave_index() / 2, half = wave_index() % 2;
    const int at_once = MIN(operands / 2, IS_NVIDIA && type == KV_F16 ? 8 : 4); // NVIDIA's copies take no registers
    KvPlane plane = kv_plane(a, own_page, block_index(1), values);
    plane.type = type;
    plane.blocks = operands / 2;
    IN_SHARED Words4 *to =
        &staged[tile * operands + half].chunks[staged_chunk(staged_row((unsigned)lane_index() / 2), lane_index() % 2)];
    UNROLLED (run, plane.blocks / at_once) {
        Words4 chunks[MOST_SUM_TILES / 2];
        UNROLLED (i, at_once) {
            const int block = run * at_once + i;
            const uint8_t *source = kv_tile(plane, tile % PAGE_TILES, block);
            chunks[i] = type == KV_F16 ? begin_copy(&to[2 * block * OPERAND_CHUNKS],
                                                    (const Words4 *)(source + half * OPERAND_BYTES) + lane_index())
                                       : load_q8_chunk(values, source, half);
        }
        UNROLLED (i, at_once)
            if (type == KV_F16)
                end_copy(&to[2 * (run * at_once + i) * OPERAND_CHUNKS], chunks[i]);
            else
                to[2 * (run * at_once + i) * OPERAND_CHUNKS] = chunks[i];
        schedule_fence();
    }
}

INLINE void stage_pages(const AttentionArguments *a, bool values, int own_page, int operands,
                        IN_SHARED StagedOperand *staged) {
    block_barrier(); // the readers of what was there are done
    if ((values ? a->value_type : a->key_type) == KV_F16)
        stage_plane(a, KV_F16, values, own_page, operands, staged);
    else
        stage_plane(a, KV_Q8_0, values, own_page, operands, staged);
    block_barrier();
}

// The queries have no room in registers, so they are read again in each turn.
INLINE void score_turn(const Queries *queries, int operands, IN_SHARED const StagedOperand *keys,
                       FloatTile scores[TURN_TILES]) {
    const int at_once = MIN(operands, IS_RDNA3 ? 2 : 4);
    ROLLED for (int first = 0; first < operands; first += at_once) {
        Operand columns[4];
        UNROLLED (i, at_once)
            columns[i] = load_columns(queries->operands + (first + i) * OPERAND_BYTES);
        UNROLLED (run, TURN_TILES) {
            const int i = run * at_once / TURN_TILES, first_tile = run * at_once % TURN_TILES;
            Operand rows[4];
            UNROLLED (k, at_once)
                rows[k] = load_staged(&keys[(first_tile + k) * operands + first + i]);
            schedule_fence();
            UNROLLED (k, at_once)
                scores[first_tile + k] = tile_f16(rows[k], columns[i], scores[first_tile + k]);
        }
    }
}

// Each loop runs or not. As the two arms of a branch, they would each get a copy of the sums.
INLINE void add_staged_values(const Queries *queries, int first_key, IN_SHARED const StagedOperand *values,
                              Operand weights, Segment *segment) {
    const int at_once = MIN(IS_RDNA3 ? 2 : 4, segment->tiles);
    int position = queries->first_position;
    if (all_see(queries, first_key, TILE_SIDE)) {
        UNROLLED (run, segment->tiles / at_once) {
            Operand rows[4];
            UNROLLED (i, at_once)
                rows[i] = load_staged(&values[run * at_once + i]);
            schedule_fence();
            UNROLLED (i, at_once)
                segment->sums[run * at_once + i] = tile_f16(rows[i], weights, segment->sums[run * at_once + i]);
        }
        position = queries->last_position + 1;
    }
    SETTLE(position);
    ROLLED for (position = uniform(position); position <= queries->last_position;) {
        const KeyRange range = take_range(queries, first_key, &position);
        FORGET_LOADS(); // or all of them are hoisted out of the loop, and spilled
        UNROLLED (i, segment->tiles) {
            add_range_of_values(load_staged(&values[i]), weights, range, &segment->sums[i]);
            SETTLE(segment->sums[i]);
            schedule_fence();
        }
    }
}

// A page past the segment's end stands in as the one before it, and is not used. `has_queries` is false for a wave that
// only helps with the staging.
INLINE void share_turn(const AttentionArguments *a, const Task *task, const Queries *queries, bool has_queries,
                       int first_key, int end_key, IN_SHARED StagedOperand *staged, Segment *segment) {
    const int own_key = MIN(first_key + wave_index() / (BLOCK_WAVES / TURN_PAGES) * PAGE_TOKENS, end_key - 1);
    const int own_page = uniform(page_at(a, &task->span, own_key)), operands = segment->tiles;
    FloatTile scores[TURN_TILES] = {0};
    stage_pages(a, false, own_page, operands, staged);
    if (has_queries && any_sees(queries, first_key, TURN_PAGES * PAGE_TOKENS))
        score_turn(queries, operands, staged, scores);
    stage_pages(a, true, own_page, operands, staged);
    ROLLED for (int page = 0; page < TURN_PAGES; page++, scores[0] = scores[2], scores[1] = scores[3]) {
        const int key = first_key + page * PAGE_TOKENS;
        if (!has_queries || key >= end_key || !any_sees(queries, key, PAGE_TOKENS))
            continue;
        PerQuery peaks = mask_page(queries, key, scores);
        UNROLLED (item, LANE_ITEMS)
            peaks.of[item] = next_peak(segment->peaks.of[item], peaks.of[item]);
        PageWeights weights = weigh_page(scores, peaks);
        begin_page(segment, peaks, weights.shares);
        ROLLED for (int tile = 0; tile < PAGE_TILES; tile++, weights.tiles[0] = weights.tiles[1])
            add_staged_values(queries, key + tile * TILE_SIDE, &staged[(page * PAGE_TILES + tile) * operands],
                              weights.tiles[0], segment);
    }
}

// Blocks: [tasks, of which there may be more than the plan needs; KV heads].
INLINE void attend_sharing(const AttentionArguments *a, int width, IN_SHARED StagedOperand *staged) {
    const Task task = find_task(a, TASKS_THAT_SHARE);
    if (task.first_key >= task.end_key)
        return;
    const bool has_queries = wave_index() < task.tiles;
    const Queries queries = find_queries(a, &task, task.first_tile + MIN(wave_index(), task.tiles - 1));
    FloatTile sums[MOST_SUM_TILES];
    Segment segment = {width / TILE_SIDE, .sums = sums};
    Softmax totals[LANE_ITEMS] = {0};
    ROLLED for (int first = task.first_key, end; first < task.end_key; first = end) {
        end = segment_end(a, &task, first);
        begin_segment(&segment);
        ROLLED for (int key = first; key < end; key += TURN_PAGES * PAGE_TOKENS)
            share_turn(a, &task, &queries, has_queries, key, end, staged, &segment);
        if (has_queries)
            end_segment(a, &task, &queries, &segment, first, end, totals);
    }
}

#define DEFINE_SHARING(unused, width)                                         \
    KERNEL(BLOCK_THREADS) void attend_sharing_##width(AttentionArguments a) { \
        SHARED StagedOperand staged[TURN_TILES * (width) / TILE_SIDE];        \
        attend_sharing(&a, width, staged);                                    \
    }
SHARING_WIDTHS(DEFINE_SHARING, )
