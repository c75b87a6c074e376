// Flash attention over pages. Queries are a tile's columns, so each lane keeps the softmax of its own. Keys are cut
// into segments by position alone, each is summed afresh a page at a time, and they are merged in order: by the wave
// that walks them all or, when each has a wave of its own, by attention_merge. Segments and pages before the
// windows of all of a wave's queries are never visited.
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

// One wave's 16 queries. `sum_tiles`, `value_type` and `has_window` are constants in each compiled copy.
typedef struct {
    const Span *span;
    const uint8_t *operands;
    int kv_head, first_block; // of the entries that it sums
    int sum_tiles;
    KvType value_type;
    bool has_window;
    Visibility visibility;
    int first_position, last_position; // of the wave's queries
    int earliest_end, latest_end;      // of the keys that they see
    int positions[LANE_ITEMS];         // of this lane's queries
    int places[LANE_ITEMS];            // for the results of this lane's queries; -1 past the span's last
} Queries;

// How far past its own position a query's keys end, unless its span ends first.
INLINE int reach(const Queries *queries) {
    return !queries->visibility.sees_span ? 1 : queries->has_window ? queries->visibility.window : MAX_CONTEXT;
}

// One of this lane's queries sees the keys from first_key_of up to end_key_of. The first may be negative.
INLINE int first_key_of(const Queries *queries, int item) {
    return queries->positions[item] + 1 - queries->visibility.window;
}

INLINE int end_key_of(const Queries *queries, int item) {
    return MIN(queries->positions[item] + reach(queries), queries->latest_end);
}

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
            if (key >= end_key_of(queries, item) || (queries->has_window && key < first_key_of(queries, item)))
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

// The keys of a tile from `first` up to `end`, and which of this lane's queries see just those.
typedef struct {
    int first, end;
    bool seen_by[LANE_ITEMS];
} KeyRange;

// The bits of a word with the f16 values of `key` and the next, that belong to keys before `end`.
INLINE uint32_t bits_before(int end, int key) {
    return end - key >= 2 ? 0xffffffff : end - key == 1 ? 0xffff : 0;
}

// Adds a tile of keys' values to the sums. If `selective`, the values outside the range are cleared, and only the
// queries that see just that range take the result.
INLINE void add_values(const Queries *queries, KvPlane values, int tile, Operand weights, bool selective,
                       KeyRange range, FloatTile *sums) {
    values.type = queries->value_type;
    UNROLLED (sum, queries->sum_tiles) {
        Operand rows = load_kv(values.type, true, kv_tile(values, tile, queries->first_block + sum / 2), sum % 2);
        UNROLLED (word, selective ? PART_WORDS : 0) {
            const int key = 2 * (lane_part() * PART_WORDS + word);
            const uint32_t hidden = queries->has_window ? bits_before(range.first, key) : 0;
            UNROLLED (item, LANE_ITEMS)
                rows.items[item][word] &= bits_before(range.end, key) & ~hidden;
        }
        const FloatTile result = tile_f16(rows, weights, sums[sum]);
        UNROLLED (i, 8)
            if (!selective || range.seen_by[element_item(i)])
                sums[sum][i] = result[i];
        if (sum % (4 * PARTS) == 4 * PARTS - 1)
            schedule_fence();
    }
}

// A weight of zero does not make a key neutral: a recycled page may hold NaN, and RDNA3's sum changes with the sign of
// what it multiplies by zero. So a tile at either edge of a query's keys is done apart for each range that a query
// sees, with the other keys cleared. The instruction then gets the very same operands in prefill as in decode.
INLINE void add_edge_values(const Queries *queries, KvPlane values, int tile, int first_key, Operand weights,
                            FloatTile *sums) {
    const int fewest = MIN(queries->earliest_end - first_key, TILE_SIDE);
    const int most = MIN(queries->latest_end - first_key, TILE_SIDE);
    ROLLED for (int end = MAX(fewest, 1); end <= most; end++) {
        FORGET_LOADS(); // or all of them are hoisted out of the loop, and spilled
        KeyRange range = {.end = end};
        // The test is MIN(keys, TILE_SIDE) == end. Written that way, it makes sm_120's widest kernel spill.
        UNROLLED (item, LANE_ITEMS)
            range.seen_by[item] = (unsigned)(end_key_of(queries, item) - first_key - end) <=
                                  (end == TILE_SIDE ? (unsigned)MAX_CONTEXT : 0);
        add_values(queries, values, tile, weights, true, range, sums);
    }
}

// add_edge_values for a window, where both ends of the range move with a query's position.
INLINE void add_window_edge_values(const Queries *queries, KvPlane values, int tile, int first_key, Operand weights,
                                   FloatTile *sums) {
    const int window = queries->visibility.window;
    const int tile_end = MIN(queries->latest_end - first_key, TILE_SIDE);
    ROLLED for (int position = queries->first_position; position <= queries->last_position; position++) {
        KeyRange range = {.first = MAX(position + 1 - window - first_key, 0),
                          .end = MIN(position + reach(queries) - first_key, tile_end)};
        const int earliest = position;
        if (range.first == 0 && range.end == tile_end) // later queries see the same, while they see its first key
            position = first_key + window - 1;
        UNROLLED (item, LANE_ITEMS)
            range.seen_by[item] = queries->positions[item] >= earliest && queries->positions[item] <= position;
        FORGET_LOADS(); // or all of them are hoisted out of the loop, and spilled
        if (range.first < range.end)
            add_values(queries, values, tile, weights, true, range, sums);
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
        if (at_edge && queries->has_window)
            add_window_edge_values(queries, values, tile, first_key + tile * TILE_SIDE, weights, sums);
        else if (at_edge)
            add_edge_values(queries, values, tile, first_key + tile * TILE_SIDE, weights, sums);
        else
            add_values(queries, values, tile, weights, false, (KeyRange){0}, sums);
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
                            KvType value_type, bool has_window) {
    const Span *span = &a->step->spans[span_index];
    const SpanPlan *plan = &a->plan->spans[span_index];
    const int group = a->heads / a->kv_heads, last = span->row_count * group - 1, first = tile * TILE_SIDE;
    const Visibility visibility = {has_window ? a->visibility.window : 0, a->visibility.sees_span};
    Queries queries = {
        .span = span,
        .operands = query_tile(a, block_index(1), plan->first_tile + tile),
        .kv_head = block_index(1),
        .first_block = block_index(2) * sum_tiles / 2,
        .sum_tiles = sum_tiles,
        .value_type = value_type,
        .has_window = has_window,
        .visibility = visibility,
        .first_position = span->first_position + first / group,
        .last_position = span->first_position + MIN(first + TILE_SIDE - 1, last) / group,
    };
    queries.earliest_end = visible_end(visibility, span, queries.first_position);
    queries.latest_end = visible_end(visibility, span, queries.last_position);
    UNROLLED (item, LANE_ITEMS) {
        const int query = first + lane_column(item), row = MIN(query, last) / group;
        const int head = queries.kv_head * group + query % group;
        queries.positions[item] = span->first_position + row;
        queries.places[item] = query > last ? -1 : (plan->first_part + row * plan->parts + part) * a->heads + head;
    }
    return queries;
}

// Takes the queries over the pages from `key` up to `stop`, which lie in one segment. The edge's code gives the same
// bits for any page, and at the widest it stands alone, since NVIDIA's assembler spills if there are both.
INLINE void attend_pages(const AttentionArguments *a, const Queries *queries, int key, int stop, Softmax *softmax,
                         FloatTile *sums) {
    const bool has_inner_loop = PARTS < 4 || queries->sum_tiles < MAX_SUM_TILES;
    const int inner_first = visible_first(queries->visibility, queries->last_position);
    const int inner_end = MIN(stop, queries->earliest_end);
    ASSUME(key < stop); // or NVIDIA's widest keeps a way round the loops, and spills
    ROLLED for (; has_inner_loop && queries->has_window && key < MIN(inner_first, stop); key += PAGE_TOKENS)
        attend_page(a, queries, key, true, softmax, sums);
    ROLLED for (; has_inner_loop && key + PAGE_TOKENS <= inner_end; key += PAGE_TOKENS)
        attend_page(a, queries, key, false, softmax, sums);
    ROLLED for (; key < stop; key += PAGE_TOKENS)
        attend_page(a, queries, key, true, softmax, sums);
}

// Blocks: [tasks, four to each; KV heads; slices of the head's width]. There may be more than the plan needs.
INLINE void attend(const AttentionArguments *a, int sum_tiles, KvType value_type, bool has_window) {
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
        find_queries(a, span, (task - plans[span].first_task) % tiles, part, sum_tiles, value_type, has_window);
    const bool splits = plans[span].parts > 1;
    const int first_key = visible_first(queries.visibility, queries.first_position) / PAGE_TOKENS * PAGE_TOKENS;
    const int first_segment =
        splits || !has_window ? span_first_segment(queries.visibility, queries.span) + part : first_key / SEGMENT_KEYS;
    const int start = first_segment * SEGMENT_KEYS;
    const int end = splits ? MIN(queries.latest_end, start + SEGMENT_KEYS) : queries.latest_end;
    if (has_window && end <= first_key) // a part of the span that only its earlier rows see
        return;

    Softmax totals[LANE_ITEMS] = {0};
    ROLLED for (int segment = start; segment < end; segment += SEGMENT_KEYS) {
        FloatTile sums[MAX_SUM_TILES] = {0};
        Softmax softmax[LANE_ITEMS];
        UNROLLED (item, LANE_ITEMS)
            softmax[item] = (Softmax){-__FLT_MAX__, 0};
        attend_pages(a, &queries, has_window ? MAX(segment, first_key) : segment, MIN(end, segment + SEGMENT_KEYS),
                     softmax, sums);
        UNROLLED (item, LANE_ITEMS) {
            UNROLLED (step, COLUMN_STEPS)
                softmax[item].weight += shuffle_float(softmax[item].weight, column_partner(step));
            // A query's total starts afresh in the segment where its window does.
            const bool is_first = segment == start || (has_window && segment <= first_key_of(&queries, item));
            if (queries.places[item] >= 0 && end_key_of(&queries, item) > segment)
                keep_segment(a, &queries, item, is_first, softmax[item], sums, &totals[item]);
        }
    }
}

#define DEFINE_ATTEND(unused, name, width, value_type, has_window) \
    KERNEL(ATTEND_WAVES *WAVE) void name(AttentionArguments a) {   \
        attend(&a, (width) / TILE_SIDE, value_type, has_window);   \
    }
ATTEND_VARIANTS(DEFINE_ATTEND, )

// Folds the parts that a row sees, in order.
INLINE float merged_output(const AttentionArguments *a, int row, int head, int entry) {
    const Row *own = &a->step->rows[row];
    const Span *span = &a->step->spans[own->span];
    const SpanPlan *plan = &a->plan->spans[own->span];
    const int skipped = span_first_segment(a->visibility, span);
    const int first = plan->parts > 1 ? visible_first(a->visibility, own->position) / SEGMENT_KEYS - skipped : 0;
    const int end =
        MIN(plan->parts, DIVIDE_UP(visible_end(a->visibility, span, own->position), SEGMENT_KEYS) - skipped);
    size_t place = (size_t)((plan->first_part + (row - span->first_row) * plan->parts + first) * a->heads + head);
    Softmax total = ((const Softmax *)a->softmax)[place];
    float sum = a->sums[place * (size_t)a->width + (size_t)entry];
    UNROLL_BY(8) for (int part = first + 1; part < end; part++) {
        place += (size_t)a->heads;
        const Blend blend = blend_softmax(&total, ((const Softmax *)a->softmax)[place]);
        sum = fused(a->sums[place * (size_t)a->width + (size_t)entry], blend.add, sum * blend.keep);
    }
    const float *gate = a->query + ((size_t)(row * a->heads + head) * 2 + 1) * (size_t)a->head_dim;
    return a->gated ? sum / total.weight * sigmoid(gate[entry]) : sum / total.weight;
}

// Merges the parts, and prepares the result for the output projection. Blocks: [groups, rows].
KERNEL(GROUP_COLUMNS) void attention_merge(AttentionArguments a) {
    const int row = block_index(1), column = block_index(0) * GROUP_COLUMNS + thread_index();
    float value = 0;
    if (column < a.prepared.columns)
        value = a.output[row * a.prepared.columns + column] =
            merged_output(&a, row, column / a.head_dim, column % a.head_dim);
    emit_forms(a.prepared, row, block_index(0), value);
}
