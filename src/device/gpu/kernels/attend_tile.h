// Attention for few queries, whose time is that of reading K and V. A block has one tile of them, and takes eight pages
// in a turn. First each wave scores one of the pages, and then each sums 32 of the head's entries over all eight. No
// two waves read the same bytes, and each asks for many at once.
#pragma once

#include "device/gpu/kernels/attention.h"

enum { TURN_KEYS = BLOCK_WAVES * PAGE_TOKENS };

// What each page's wave leaves for the others, lane by lane.
SHARED float turn_highest[BLOCK_WAVES][LANE_ITEMS][WAVE], turn_shares[BLOCK_WAVES][LANE_ITEMS][WAVE];
SHARED int turn_pages[BLOCK_WAVES];
SHARED Part turn_weights[BLOCK_WAVES][PAGE_TILES][LANE_ITEMS][WAVE];

INLINE void score_page(KvType type, KvPlane keys, const Queries *queries, FloatTile scores[PAGE_TILES]) {
    enum { STEPS_AT_ONCE = IS_RDNA3 ? 4 : 8 };
    const int steps = 2 * keys.blocks;
    keys.type = type;
    ROLLED for (int first = 0; first < steps; first += STEPS_AT_ONCE) {
        Operand columns[STEPS_AT_ONCE], rows[STEPS_AT_ONCE][PAGE_TILES];
        UNROLLED (i, STEPS_AT_ONCE) {
            const int block = MIN(first / 2 + i / 2, keys.blocks - 1);
            columns[i] = load_columns(queries->operands + (2 * block + i % 2) * OPERAND_BYTES);
            UNROLLED (tile, PAGE_TILES)
                rows[i][tile] = load_kv(type, false, kv_tile(keys, tile, block), i % 2);
        }
        schedule_fence();
        UNROLLED (i, STEPS_AT_ONCE)
            UNROLLED (tile, PAGE_TILES) {
                const FloatTile sums = tile_f16(rows[i][tile], columns[i], scores[tile]);
                scores[tile] = first + i < steps ? sums : scores[tile];
            }
    }
}

INLINE PerQuery peaks_after(PerQuery peaks, int page) {
    UNROLLED (item, LANE_ITEMS)
        peaks.of[item] = next_peak(peaks.of[item], turn_highest[page][item][lane_index()]);
    return peaks;
}

// Leaves the weights of the wave's own page, if it is among the turn's so many. `peaks` are those before the turn.
INLINE void weigh_turn(const AttentionArguments *a, const Queries *queries, int first_key, int pages, int own_page,
                       PerQuery peaks) {
    const int wave = wave_index();
    ASSUME(wave >= 0 && wave < BLOCK_WAVES);
    FloatTile scores[PAGE_TILES] = {0};
    if (wave < pages) {
        const KvPlane keys = kv_plane(a, own_page, block_index(1), false);
        if (keys.type == KV_F16)
            score_page(KV_F16, keys, queries, scores);
        else
            score_page(KV_Q8_0, keys, queries, scores);
    }
    const PerQuery highest = mask_page(queries, first_key + wave * PAGE_TOKENS, scores);
    block_barrier(); // the last turn's readers are done
    turn_pages[wave] = own_page;
    UNROLLED (item, LANE_ITEMS)
        turn_highest[wave][item][lane_index()] = highest.of[item];
    block_barrier();
    if (wave < pages) {
        ROLLED for (int page = 0; page <= wave; page++)
            peaks = peaks_after(peaks, page);
        const PageWeights weights = weigh_page(scores, peaks);
        UNROLLED (item, LANE_ITEMS) {
            turn_shares[wave][item][lane_index()] = weights.shares.of[item];
            UNROLLED (tile, PAGE_TILES)
                turn_weights[wave][tile][item][lane_index()] = weights.tiles[tile].items[item];
        }
    }
    block_barrier();
}

INLINE void add_weighed_page(const Queries *queries, int first_key, int page, Operand values[PAGE_TILES][2],
                             Segment *segment) {
    PerQuery shares;
    UNROLLED (item, LANE_ITEMS)
        shares.of[item] = turn_shares[page][item][lane_index()];
    begin_page(segment, peaks_after(segment->peaks, page), shares);
    UNROLLED (tile, PAGE_TILES) {
        const int key = first_key + page * PAGE_TOKENS + tile * TILE_SIDE;
        Operand weights;
        UNROLLED (item, LANE_ITEMS)
            weights.items[item] = turn_weights[page][tile][item][lane_index()];
        if (all_see(queries, key, TILE_SIDE)) {
            UNROLLED (half, 2)
                segment->sums[half] = tile_f16(values[tile][half], weights, segment->sums[half]);
            continue;
        }
        ROLLED for (int position = queries->first_position; position <= queries->last_position;) {
            const KeyRange range = take_range(queries, key, &position);
            UNROLLED (half, 2)
                add_range_of_values(values[tile][half], weights, range, &segment->sums[half]);
        }
    }
}

enum { PAGES_AT_ONCE = 4 };
typedef Operand RunOfValues[PAGES_AT_ONCE][PAGE_TILES][2];

INLINE void load_values(const AttentionArguments *a, KvType type, const int *pages, int block, RunOfValues values) {
    UNROLLED (i, PAGES_AT_ONCE) {
        KvPlane plane = kv_plane(a, pages[i], block_index(1), true);
        plane.type = type;
        UNROLLED (tile, PAGE_TILES)
            UNROLLED (half, 2)
                values[i][tile][half] = load_kv(type, true, kv_tile(plane, tile, block), half);
    }
}

// A wave with no entries to sum, in a narrow head, only follows the peaks.
INLINE void attend_turn(const AttentionArguments *a, const Task *task, const Queries *queries, int first_key,
                        int end_key, Segment *segment) {
    const int pages = MIN(DIVIDE_UP(end_key - first_key, PAGE_TOKENS), BLOCK_WAVES);
    const int own_page = uniform(page_at(a, &task->span, first_key + MIN(wave_index(), pages - 1) * PAGE_TOKENS));
    weigh_turn(a, queries, first_key, pages, own_page, segment->peaks);
    if (segment->first_entry >= a->width) {
        ROLLED for (int page = 0; page < pages; page++)
            segment->peaks = peaks_after(segment->peaks, page);
        return;
    }
    ROLLED for (int first = 0; first < pages; first += PAGES_AT_ONCE) {
        int run[PAGES_AT_ONCE];
        RunOfValues values;
        UNROLLED (i, PAGES_AT_ONCE)
            run[i] = uniform(turn_pages[first + i]);
        if (a->value_type == KV_F16)
            load_values(a, KV_F16, run, segment->first_entry / KV_ENTRIES, values);
        else
            load_values(a, KV_Q8_0, run, segment->first_entry / KV_ENTRIES, values);
        UNROLLED (i, PAGES_AT_ONCE)
            if (first + i < pages)
                add_weighed_page(queries, first_key, first + i, values[i], segment);
    }
}

// Blocks: [tasks, of which there may be more than the plan needs; KV heads; runs of 256 entries].
KERNEL(BLOCK_THREADS) void attend_tile(AttentionArguments a) {
    const Task task = find_task(&a, TASKS_OF_A_TILE);
    if (task.first_key >= task.end_key)
        return;
    const Queries queries = find_queries(&a, &task, task.first_tile);
    FloatTile sums[2];
    Segment segment = {2, (block_index(2) * BLOCK_WAVES + wave_index()) * KV_ENTRIES, .sums = sums};
    Softmax totals[LANE_ITEMS] = {0};
    ROLLED for (int first = task.first_key, end; first < task.end_key; first = end) {
        end = segment_end(&a, &task, first);
        begin_segment(&segment);
        ROLLED for (int key = first; key < end; key += TURN_KEYS)
            attend_turn(&a, &task, &queries, key, end, &segment);
        if (segment.first_entry < a.width)
            end_segment(&a, &task, &queries, &segment, first, end, totals);
    }
}
