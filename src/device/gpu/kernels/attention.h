// Flash attention over pages. Queries are a tile's columns, so each lane keeps the softmax of its own. Keys are cut
// into segments by position alone, each is summed afresh a page at a time, and they are merged in order: by the wave
// that walks them all or, when each has a wave of its own, by attention_merge.
#pragma once

#include "device/gpu/kernels/pages.h"
#include "device/gpu/kernels/prepare.h"

enum { MAX_SUM_TILES = 256 / TILE_SIDE };

typedef struct {
    float peak, weight; // weights are 2^(score - peak)
} Softmax;

typedef struct {
    float keep, add;
} Blend;

// Folds a later segment into the total, and says how to fold its sums.
INLINE Blend blend_softmax(Softmax *total, Softmax part) {
    const float peak = larger(total->peak, part.peak);
    const Blend blend = {fast_exp2(total->peak - peak), fast_exp2(part.peak - peak)};
    *total = (Softmax){peak, fused(part.weight, blend.add, total->weight * blend.keep)};
    return blend;
}

// One wave's 16 queries. `sum_tiles` and `value_type` are constants in each compiled copy.
typedef struct {
    const Span *span;
    const uint8_t *operands;
    int kv_head, first_block; // of the entries that it sums
    int sum_tiles;
    KvType value_type;
    int fewest_keys, most_keys; // that any query sees
    int keys[LANE_ITEMS];       // that each of this lane's sees
    bool windowed;
    int first_keys[LANE_ITEMS]; // of each one's window
    int places[LANE_ITEMS];     // for their results; -1 past the span's last query
} Queries;

// Each turn waits on memory once, so it takes as many blocks of entries as the registers allow.
INLINE void score_page(KvType type, KvPlane keys, const Queries *queries, FloatTile scores[PAGE_TILES]) {
    const int turn = MIN(queries->sum_tiles / 2, MIN(PARTS, 2));
    keys.type = type;
    ROLLED for (int first = 0; first < keys.blocks; first += turn)
        UNROLLED (step, 2 * turn) {
            const Operand columns = load_columns(queries->operands + (2 * first + step) * OPERAND_BYTES);
            UNROLLED (tile, PAGE_TILES)
                scores[tile] = tile_f16(load_kv(type, false, kv_tile(keys, tile, first + step / 2), step % 2), columns,
                                        scores[tile]);
        }
}

INLINE void mask_scores(const Queries *queries, int first_key, FloatTile scores[PAGE_TILES]) {
    UNROLLED (tile, PAGE_TILES)
        UNROLLED (i, 8) {
            const int key = first_key + tile * TILE_SIDE + element_row(i), item = element_item(i);
            if (key >= queries->keys[item] || (queries->windowed && key < queries->first_keys[item]))
                scores[tile][i] = MINUS_INFINITY;
        }
}

// Turns a page's scores into weights, and rescales the sums so far if one is the highest yet. Until the segment ends, a
// softmax's weight is this lane's share only.
INLINE void weigh_page(const Queries *queries, FloatTile scores[PAGE_TILES], Softmax *softmax, FloatTile *sums) {
    UNROLLED (item, LANE_ITEMS) {
        float peak = softmax[item].peak;
        UNROLLED (tile, PAGE_TILES)
            UNROLLED (row, LANE_ROWS)
                peak = larger(peak, scores[tile][item * LANE_ROWS + row]);
        UNROLLED (step, COLUMN_STEPS)
            peak = larger(peak, shuffle_float(peak, column_partner(step)));
        if (peak > softmax[item].peak) {
            const float factor = fast_exp2(softmax[item].peak - peak);
            softmax[item] = (Softmax){peak, softmax[item].weight * factor};
            UNROLLED (tile, queries->sum_tiles)
                UNROLLED (row, LANE_ROWS)
                    sums[tile][item * LANE_ROWS + row] *= factor;
        }
        UNROLLED (tile, PAGE_TILES)
            UNROLLED (row, LANE_ROWS) {
                const int i = item * LANE_ROWS + row;
                scores[tile][i] = half_to_float(float_to_half(fast_exp2(scores[tile][i] - peak)));
                softmax[item].weight += scores[tile][i];
            }
    }
}

// Whether MIN(keys, TILE_SIDE) is `visible`. Written that way, it makes sm_120's widest kernel spill.
INLINE bool sees_just(int keys, int visible) {
    return (unsigned)(keys - visible) <= (visible == TILE_SIDE ? (unsigned)MAX_CONTEXT : 0);
}

// Adds a tile of keys' values to the sums. With `visible` below 16 the rest are cleared, and with `selective` only the
// queries that see just that many take the result.
INLINE void add_values(const Queries *queries, KvPlane values, int tile, int first_key, Operand weights, bool selective,
                       int visible, FloatTile *sums) {
    values.type = queries->value_type;
    UNROLLED (sum, queries->sum_tiles) {
        Operand rows = load_kv(values.type, true, kv_tile(values, tile, queries->first_block + sum / 2), sum % 2);
        UNROLLED (word, selective ? PART_WORDS : 0) {
            const int left = visible - 2 * (lane_part() * PART_WORDS + word);
            UNROLLED (item, LANE_ITEMS)
                rows.items[item][word] &= left >= 2 ? 0xffffffff : left == 1 ? 0xffff : 0;
        }
        const FloatTile result = tile_f16(rows, weights, sums[sum]);
        UNROLLED (i, 8)
            if (!selective || sees_just(queries->keys[element_item(i)] - first_key, visible))
                sums[sum][i] = result[i];
        if (sum % (4 * PARTS) == 4 * PARTS - 1)
            schedule_fence();
    }
}

// A weight of zero does not make a key neutral: a recycled page may hold NaN, and RDNA3's sum changes with the sign of
// what it multiplies by zero. So the tile with a query's own key is done apart for each position, with the later keys
// cleared. The instruction then gets the very same operands in prefill as in decode.
INLINE void add_edge_values(const Queries *queries, KvPlane values, int tile, int first_key, Operand weights,
                            FloatTile *sums) {
    const int fewest = MIN(queries->fewest_keys - first_key, TILE_SIDE),
              most = MIN(queries->most_keys - first_key, TILE_SIDE);
    ROLLED for (int visible = MAX(fewest, 1); visible <= most; visible++) {
        FORGET_LOADS(); // or all of them are hoisted out of the loop, and spilled
        add_values(queries, values, tile, first_key, weights, true, visible, sums);
    }
}

// A page is at the edge unless every query sees all of it.
INLINE void attend_page(const AttentionArguments *a, const Queries *queries, int first_key, bool at_edge,
                        Softmax *softmax, FloatTile *sums) {
    const KvPlane keys = kv_plane(a, queries->span, first_key, queries->kv_head, false);
    const KvPlane values = kv_plane(a, queries->span, first_key, queries->kv_head, true);
    FloatTile scores[PAGE_TILES] = {0};
    if (keys.type == KV_F16)
        score_page(KV_F16, keys, queries, scores);
    else
        score_page(KV_Q8_0, keys, queries, scores);
    if (at_edge)
        mask_scores(queries, first_key, scores);
    weigh_page(queries, scores, softmax, sums);
    Operand weights = columns_from_results(scores[0]);
    const Operand later_weights = columns_from_results(scores[1]);
    ROLLED for (int tile = 0; tile < PAGE_TILES; tile++, weights = later_weights) {
        if (at_edge)
            add_edge_values(queries, values, tile, first_key + tile * TILE_SIDE, weights, sums);
        else
            add_values(queries, values, tile, 0, weights, false, TILE_SIDE, sums);
    }
}

// The total's sums are in memory, since a second set would not fit in registers. Only this lane touches them.
INLINE void keep_segment(const AttentionArguments *a, const Queries *queries, int item, bool first, Softmax part,
                         const FloatTile *sums, Softmax *total) {
    const size_t place = (size_t)queries->places[item];
    Floats4 *out =
        (Floats4 *)(a->sums + place * (size_t)a->width + queries->first_block * KV_ENTRIES + lane_first_row());
    const Blend blend = blend_softmax(total, part);
    if (first)
        *total = part;
    UNROLLED (tile, queries->sum_tiles) {
        UNROLLED (quad, LANE_ROWS / 4) {
            Floats4 *at = out + tile * (TILE_SIDE / 4) + quad, values = first ? (Floats4){0} : *at;
            UNROLLED (k, 4) {
                const float sum = sums[tile][item * LANE_ROWS + 4 * quad + k];
                values[k] = first ? sum : fused(sum, blend.add, values[k] * blend.keep);
            }
            *at = values;
        }
        if (tile % 4 == 3)
            schedule_fence();
    }
    if (lane_first_row() == 0 && queries->first_block == 0)
        ((Softmax *)a->softmax)[place] = *total;
}

INLINE Queries find_queries(const AttentionArguments *a, int span_index, int tile, int part, int sum_tiles,
                            KvType value_type, Visibility visibility) {
    const Span *span = &a->step->spans[span_index];
    const SpanPlan *plan = &a->plan->spans[span_index];
    const int group = a->heads / a->kv_heads, last = span->row_count * group - 1, first = tile * TILE_SIDE;
    Queries queries = {
        .span = span,
        .operands = query_tile(a, block_index(1), plan->first_tile + tile),
        .kv_head = block_index(1),
        .first_block = block_index(2) * sum_tiles / 2,
        .sum_tiles = sum_tiles,
        .value_type = value_type,
        .fewest_keys = visible_end(visibility, span, span->first_position + first / group),
        .most_keys = visible_end(visibility, span, span->first_position + MIN(first + TILE_SIDE - 1, last) / group),
        .windowed = visibility.window,
    };
    UNROLLED (item, LANE_ITEMS) {
        const int query = first + lane_column(item), row = MIN(query, last) / group;
        const int head = queries.kv_head * group + query % group;
        queries.keys[item] = visible_end(visibility, span, span->first_position + row);
        queries.first_keys[item] = visible_first(visibility, span->first_position + row);
        queries.places[item] = query > last ? -1 : (plan->first_part + row * plan->parts + part) * a->heads + head;
    }
    return queries;
}

// Blocks: [tasks, four to each; KV heads; slices of the head's width]. There may be more than the plan needs.
INLINE void attend(const AttentionArguments *a, int sum_tiles, KvType value_type, Visibility visibility) {
    const SpanPlan *plans = a->plan->spans;
    const int task = block_index(0) * ATTEND_WAVES + wave_index();
    if (task >= plans[a->step->span_count].first_task)
        return;
    int span = 0;
    while (task >= plans[span + 1].first_task)
        span++;
    const int tiles = plans[span + 1].first_tile - plans[span].first_tile,
              part = (task - plans[span].first_task) / tiles;
    const Queries queries =
        find_queries(a, span, (task - plans[span].first_task) % tiles, part, sum_tiles, value_type, visibility);
    const int skipped = visible_first(visibility, queries.span->first_position) / PAGE_TOKENS * PAGE_TOKENS;
    const int start =
        (plans[span].parts > 1 || !visibility.window ? part : skipped / GPU_SEGMENT_KEYS) * GPU_SEGMENT_KEYS;
    const int end = plans[span].parts > 1 ? MIN(queries.most_keys, start + GPU_SEGMENT_KEYS) : queries.most_keys;

    // The edge's loop gives the same bits for any page. At the widest, NVIDIA's assembler spills if there are both.
    const bool has_inner_loop = (PARTS < 4 || sum_tiles < MAX_SUM_TILES) && !visibility.window;
    Softmax totals[LANE_ITEMS] = {0};
    ROLLED for (int segment = start; segment < end; segment += GPU_SEGMENT_KEYS) {
        FloatTile sums[MAX_SUM_TILES] = {0};
        Softmax softmax[LANE_ITEMS];
        UNROLLED (item, LANE_ITEMS)
            softmax[item] = (Softmax){-__FLT_MAX__, 0};
        const int stop = MIN(end, segment + GPU_SEGMENT_KEYS);
        int key = visibility.window ? MAX(segment, skipped) : segment;
        ASSUME(visibility.window || key < stop); // or NVIDIA's widest keeps a way round the loops, and spills
        ROLLED for (; has_inner_loop && key + PAGE_TOKENS <= MIN(stop, queries.fewest_keys); key += PAGE_TOKENS)
            attend_page(a, &queries, key, false, softmax, sums);
        ROLLED for (; key < stop; key += PAGE_TOKENS)
            attend_page(a, &queries, key, true, softmax, sums);
        UNROLLED (item, LANE_ITEMS) {
            UNROLLED (step, COLUMN_STEPS)
                softmax[item].weight += shuffle_float(softmax[item].weight, column_partner(step));
            if (queries.places[item] >= 0 && queries.keys[item] > segment)
                keep_segment(a, &queries, item, segment == start, softmax[item], sums, &totals[item]);
        }
    }
}

// Only a drafter's kernels pay for other than causal attention.
#define DEFINE_ATTEND(name, width, type, visibility)                               \
    KERNEL(ATTEND_WAVES *WAVE) void attend_##name##_##type(AttentionArguments a) { \
        attend(&a, (width) / TILE_SIDE, KV_##type, visibility);                    \
    }
#define DEFINE_CAUSAL(width, type) DEFINE_ATTEND(width, width, type, (Visibility){0})
// clang-format off
#define DEFINE_WIDTHS(type) \
    DEFINE_CAUSAL(32, type) DEFINE_CAUSAL(64, type) DEFINE_CAUSAL(128, type) DEFINE_CAUSAL(256, type) \
    DEFINE_ATTEND(block_32, 32, type, a.visibility) DEFINE_ATTEND(block_128, 128, type, a.visibility)
// clang-format on
DEFINE_WIDTHS(F16)
DEFINE_WIDTHS(Q8_0)

INLINE float merged_output(const AttentionArguments *a, int row, int head, int entry) {
    const Row *own = &a->step->rows[row];
    const SpanPlan *plan = &a->plan->spans[own->span];
    const int keys = visible_end(a->visibility, &a->step->spans[own->span], own->position);
    const int parts = MIN(plan->parts, DIVIDE_UP(keys, GPU_SEGMENT_KEYS));
    size_t place =
        (size_t)((plan->first_part + (row - a->step->spans[own->span].first_row) * plan->parts) * a->heads + head);
    Softmax total = ((const Softmax *)a->softmax)[place];
    float sum = a->sums[place * (size_t)a->width + (size_t)entry];
    UNROLL_BY(8) for (int part = 1; part < parts; part++) {
        place += (size_t)a->heads;
        const Blend blend = blend_softmax(&total, ((const Softmax *)a->softmax)[place]);
        sum = fused(a->sums[place * (size_t)a->width + (size_t)entry], blend.add, sum * blend.keep);
    }
    const float *gate = a->query + ((size_t)(row * a->heads + head) * 2 + 1) * (size_t)a->head_dim;
    return a->gated ? sum / total.weight * sigmoid(gate[entry]) : sum / total.weight;
}

// Also prepares the result for the output projection. Blocks: [groups, rows].
KERNEL(GROUP_COLUMNS) void attention_merge(AttentionArguments a) {
    const int row = block_index(1), column = block_index(0) * GROUP_COLUMNS + thread_index();
    float value = 0;
    if (column < a.prepared.columns)
        value = a.output[row * a.prepared.columns + column] =
            merged_output(&a, row, column / a.head_dim, column % a.head_dim);
    emit_forms(a.prepared, row, block_index(0), value);
}
