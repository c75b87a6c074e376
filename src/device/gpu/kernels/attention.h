// Flash attention over pages: the arithmetic, which both schedules share so that a row's bits do not depend on which
// one ran, and the merge.
//
// Queries are a tile's columns, so each lane keeps the softmax of its own. Keys are cut into segments by position
// alone, each is summed afresh a page at a time, and they are merged in order: by the wave that walks them all or, when
// each has a task of its own, by attention_merge. Pages before the windows of all of a task's queries are never
// visited.
#pragma once

#include "device/gpu/kernels/pages.h"
#include "device/gpu/kernels/prepare.h"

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

// A block's part of the plan.
typedef struct {
    Span span;
    SpanPlan plan;
    int first_tile, tiles; // of the span's queries
    int part;
    int first_key, end_key; // the pages between these are those that it visits
} Task;

// The position of a span's query. Those past the last have the last one's.
INLINE int query_position(const AttentionArguments *a, const Span *span, int query) {
    const unsigned row = (unsigned)query / (unsigned)(a->heads / a->kv_heads);
    return span->first_position + MIN((int)row, span->row_count - 1);
}

// Each lane looks at two spans, so that finding the task's takes one trip to memory. A block past the last task, or
// whose part only the span's other rows see, gets no keys.
INLINE Task find_task(const AttentionArguments *a, TaskKind kind) {
    _Static_assert(MAX_STEP_SPANS == 2 * WAVE, "two for each lane");
    const SpanPlan *plans = a->plan->spans;
    const int number = block_index(0), most = kind == TASKS_THAT_SHARE ? BLOCK_WAVES : 1;
    const int earlier = (plans[1 + lane_index()].first_task[kind] <= number) +
                        (plans[1 + WAVE + lane_index()].first_task[kind] <= number);
    const int index = uniform((int)sum_over_lanes((float)earlier, WAVE));
    if (index == MAX_STEP_SPANS)
        return (Task){.end_key = 0};
    Task task = {a->step->spans[index], .plan = plans[index]};
    const int tiles = plans[index + 1].first_tile - task.plan.first_tile, runs = DIVIDE_UP(tiles, most);
    const int within = number - task.plan.first_task[kind];
    task.part = uniform(within / runs);
    task.first_tile = (within - task.part * runs) * most;
    task.tiles = MIN(most, tiles - task.first_tile);
    const int first_position = uniform(query_position(a, &task.span, task.first_tile * TILE_SIDE));
    const int last_position = uniform(query_position(a, &task.span, (task.first_tile + task.tiles) * TILE_SIDE - 1));
    task.first_key = visible_first(a->visibility, first_position) / PAGE_TOKENS * PAGE_TOKENS;
    task.end_key = visible_end(a->visibility, &task.span, last_position);
    if (task.plan.parts > 1) {
        const int segment = first_segment_of(a->visibility, task.span.first_position) + task.part;
        task.first_key = MAX(task.first_key, segment_start(a->visibility, segment));
        task.end_key = MIN(task.end_key, segment_start(a->visibility, segment + 1));
    }
    return task;
}

// Where the task's keys from `key` on leave their segment.
INLINE int segment_end(const AttentionArguments *a, const Task *task, int key) {
    return MIN(task->end_key, segment_start(a->visibility, segment_of(a->visibility, key) + 1));
}

// One tile of queries.
typedef struct {
    const uint8_t *operands;
    int behind, ahead; // a query sees the keys from `behind` before its position, up to `ahead` after, within its span
    int first_position, last_position, end_key;
    int positions[LANE_ITEMS]; // of this lane's queries
    int places[LANE_ITEMS];    // for their results; -1 past the span's last
} Queries;

INLINE Queries find_queries(const AttentionArguments *a, const Task *task, int tile) {
    const Span *span = &task->span;
    const int group = a->heads / a->kv_heads, window = a->visibility.window ?: MAX_CONTEXT;
    Queries queries = {
        .operands = query_tile(a, block_index(1), task->plan.first_tile + tile),
        .behind = window - 1,
        .ahead = a->visibility.sees_span ? window : 1,
        .first_position = uniform(query_position(a, span, tile * TILE_SIDE)),
        .last_position = uniform(query_position(a, span, (tile + 1) * TILE_SIDE - 1)),
    };
    queries.end_key = visible_end(a->visibility, span, queries.last_position);
    UNROLLED (item, LANE_ITEMS) {
        const int query = tile * TILE_SIDE + lane_column(item);
        const int row = (queries.positions[item] = query_position(a, span, query)) - span->first_position;
        const int head = block_index(1) * group + query - row * group;
        queries.places[item] = query >= span->row_count * group
                                   ? -1
                                   : (task->plan.first_part + row * task->plan.parts + task->part) * a->heads + head;
    }
    return queries;
}

// A query sees the keys from first_key_of up to end_key_of. The first may be negative.
INLINE int first_key_of(const Queries *queries, int position) {
    return position - queries->behind;
}

INLINE int end_key_of(const Queries *queries, int position) {
    return MIN(position + queries->ahead, queries->end_key);
}

INLINE bool any_sees(const Queries *queries, int first_key, int count) {
    return first_key < queries->end_key && first_key + count > first_key_of(queries, queries->first_position);
}

INLINE bool all_see(const Queries *queries, int first_key, int count) {
    return first_key >= first_key_of(queries, queries->last_position) &&
           first_key + count <= end_key_of(queries, queries->first_position);
}

// One number for each of a lane's queries.
typedef struct {
    float of[LANE_ITEMS];
} PerQuery;

// Hides the scores of the keys that a query does not see, and gives each query's highest.
INLINE PerQuery mask_page(const Queries *queries, int first_key, FloatTile scores[PAGE_TILES]) {
    if (!all_see(queries, first_key, PAGE_TOKENS))
        UNROLLED (tile, PAGE_TILES)
            UNROLLED (i, 8) {
                const int key = first_key + tile * TILE_SIDE + element_row(i);
                const int position = queries->positions[element_item(i)];
                if (key < first_key_of(queries, position) || key >= end_key_of(queries, position))
                    scores[tile][i] = MINUS_INFINITY;
            }
    PerQuery highest;
    UNROLLED (item, LANE_ITEMS) {
        float peak = MINUS_INFINITY;
        UNROLLED (tile, PAGE_TILES)
            UNROLLED (row, LANE_ROWS)
                peak = larger(peak, scores[tile][item * LANE_ROWS + row]);
        UNROLLED (step, COLUMN_STEPS)
            peak = larger(peak, shuffle_float(peak, column_partner(step)));
        highest.of[item] = peak;
    }
    return highest;
}

// A peak moves only for a score that is well above it, since each move rescales all the sums. f16 has the range for the
// weights of up to 2^8 that this allows.
INLINE float next_peak(float peak, float highest) {
    return highest > peak + 8 ? highest : peak;
}

// A page's weights, and this lane's share of each query's sum of them.
typedef struct {
    Operand tiles[PAGE_TILES];
    PerQuery shares;
} PageWeights;

INLINE PageWeights weigh_page(const FloatTile scores[PAGE_TILES], PerQuery peaks) {
    PageWeights page = {.shares = {{0}}};
    float one = 1;
    SETTLE(one); // AMD widens a half for nothing in a multiply-add, but not in the sum that this would become
    UNROLLED (tile, PAGE_TILES) {
        FloatTile weights = {0};
        UNROLLED (i, 8) {
            weights[i] = half_to_float(float_to_half(fast_exp2(scores[tile][i] - peaks.of[element_item(i)])));
            page.shares.of[element_item(i)] = fused(weights[i], one, page.shares.of[element_item(i)]);
        }
        page.tiles[tile] = columns_from_results(weights);
    }
    return page;
}

// A wave's sums over a segment so far, for some of a head's entries. `tiles` is a constant in each compiled copy.
enum { MOST_SUM_TILES = 256 / TILE_SIDE };

typedef struct {
    int tiles, first_entry;
    PerQuery peaks, shares;
    FloatTile *sums; // an array of its own, or the compiler does not see that `tiles` is constant
} Segment;

INLINE void begin_segment(Segment *segment) {
    UNROLLED (item, LANE_ITEMS)
        segment->peaks.of[item] = -__FLT_MAX__, segment->shares.of[item] = 0;
    UNROLLED (tile, segment->tiles)
        segment->sums[tile] = (FloatTile){0};
}

// Brings the sums to the peaks that a page has, and adds its weights to theirs.
INLINE void begin_page(Segment *segment, PerQuery peaks, PerQuery shares) {
    UNROLLED (item, LANE_ITEMS) {
        if (peaks.of[item] > segment->peaks.of[item] && segment->peaks.of[item] > -__FLT_MAX__) {
            const float factor = fast_exp2(segment->peaks.of[item] - peaks.of[item]);
            segment->shares.of[item] *= factor;
            UNROLLED (tile, segment->tiles)
                UNROLLED (row, LANE_ROWS)
                    segment->sums[tile][item * LANE_ROWS + row] *= factor;
        }
        segment->shares.of[item] += shares.of[item];
    }
    segment->peaks = peaks;
}

// A weight of zero does not make a key neutral: a recycled page may hold NaN, and RDNA3's sum changes with the sign of
// what it multiplies by zero. So a tile of keys that not every query sees whole is done apart for each range that some
// see, with the other keys cleared. The instruction then gets the very same operands in prefill as in decode.
typedef struct {
    int first, end;           // of the tile's keys
    bool seen_by[LANE_ITEMS]; // whether this lane's queries see just those
} KeyRange;

// The range that the query at `*position` sees. The position moves on past all that see the same.
INLINE KeyRange take_range(const Queries *queries, int first_key, int *position) {
    const int earliest = (*position)++, tile_end = MIN(queries->end_key - first_key, TILE_SIDE);
    KeyRange range = {.first = MAX(first_key_of(queries, earliest) - first_key, 0),
                      .end = MIN(end_key_of(queries, earliest) - first_key, TILE_SIDE)};
    if (range.first == 0 && range.end == tile_end) // later queries see the same, while they see its first key
        *position = first_key + queries->behind + 1;
    UNROLLED (item, LANE_ITEMS)
        range.seen_by[item] =
            range.first < range.end && queries->positions[item] >= earliest && queries->positions[item] < *position;
    return range;
}

// The bits of a word with the f16 values of `key` and the next, that belong to keys before `end`.
INLINE uint32_t bits_before(int end, int key) {
    return end - key >= 2 ? 0xffffffff : end - key == 1 ? 0xffff : 0;
}

INLINE void add_range_of_values(Operand values, Operand weights, KeyRange range, FloatTile *sums) {
    UNROLLED (word, PART_WORDS) {
        const int key = 2 * (lane_part() * PART_WORDS + word);
        UNROLLED (item, LANE_ITEMS)
            values.items[item][word] &= bits_before(range.end, key) & ~bits_before(range.first, key);
    }
    const FloatTile result = tile_f16(values, weights, *sums);
    UNROLLED (i, 8)
        (*sums)[i] = range.seen_by[element_item(i)] ? result[i] : (*sums)[i];
}

// The total's sums are in memory, since a second set would not fit in registers. Only this lane touches them.
// `blend` is NULL for the first segment.
INLINE void keep_sums(const Segment *segment, int item, const Blend *blend, Floats4 *out) {
    enum { QUADS = LANE_ROWS / 4, TILES_AT_ONCE = 4 };
    UNROLLED (run, DIVIDE_UP(segment->tiles, TILES_AT_ONCE)) {
        const int first = run * TILES_AT_ONCE * QUADS, quads = MIN(segment->tiles, TILES_AT_ONCE) * QUADS;
        Floats4 totals[TILES_AT_ONCE * QUADS];
        UNROLLED (i, blend ? quads : 0)
            totals[i] = out[(first + i) / QUADS * (TILE_SIDE / 4) + i % QUADS];
        UNROLLED (i, quads) {
            UNROLLED (k, 4) {
                const float sum = segment->sums[(first + i) / QUADS][item * LANE_ROWS + i % QUADS * 4 + k];
                totals[i][k] = blend ? fused(sum, blend->add, totals[i][k] * blend->keep) : sum;
            }
            out[(first + i) / QUADS * (TILE_SIDE / 4) + i % QUADS] = totals[i];
        }
        schedule_fence();
    }
}

// Adds the segment with the keys from `first_key` up to `end_key` to the totals of the queries that see any of it.
INLINE void end_segment(const AttentionArguments *a, const Task *task, const Queries *queries, const Segment *segment,
                        int first_key, int end_key, Softmax totals[LANE_ITEMS]) {
    UNROLLED (item, LANE_ITEMS) {
        Softmax part = {segment->peaks.of[item], segment->shares.of[item]};
        UNROLLED (step, COLUMN_STEPS)
            part.weight += shuffle_float(part.weight, column_partner(step));
        const int position = queries->positions[item];
        int place = queries->places[item];
        SETTLE(place); // or the addresses that follow from it are kept in registers throughout
        if (place < 0 || end_key_of(queries, position) <= first_key || first_key_of(queries, position) >= end_key)
            continue;
        const bool is_first = first_key == task->first_key || first_key <= first_key_of(queries, position);
        Floats4 *out =
            (Floats4 *)(a->sums + (size_t)place * (size_t)a->width + segment->first_entry + lane_first_row());
        if (is_first) {
            totals[item] = part;
            keep_sums(segment, item, NULL, out);
        } else {
            const Blend blend = blend_softmax(&totals[item], part);
            keep_sums(segment, item, &blend, out);
        }
        if (lane_first_row() == 0 && segment->first_entry == 0)
            ((Softmax *)a->softmax)[place] = totals[item];
    }
}

// Folds the parts that a row sees, in order.
INLINE Octet merged_output(const AttentionArguments *a, int row, int head, int entry) {
    enum { PARTS_AT_ONCE = 8 };
    const GpuRow own = a->step->rows[row];
    const Span *span = &own.span;
    const SpanPlan *plan = &a->plan->spans[own.span_index];
    const int skipped = first_segment_of(a->visibility, span->first_position);
    const int first = plan->parts > 1 ? first_segment_of(a->visibility, own.position) - skipped : 0;
    const int last =
        MIN(plan->parts - 1, segment_of(a->visibility, visible_end(a->visibility, span, own.position) - 1) - skipped);
    const size_t first_place = (size_t)(plan->first_part + (row - span->first_row) * plan->parts) * (size_t)a->heads;
    const Softmax *softmaxes = (const Softmax *)a->softmax + first_place + head;
    const float *sums = a->sums + (first_place + (size_t)head) * (size_t)a->width + entry;
    Softmax total = softmaxes[first * a->heads];
    Octet sum = *(const AlignedOctet *)(sums + (size_t)(first * a->heads) * (size_t)a->width);
    ROLLED for (int next = first + 1; next <= last; next += PARTS_AT_ONCE) {
        Softmax parts[PARTS_AT_ONCE];
        Octet more[PARTS_AT_ONCE];
        UNROLLED (i, PARTS_AT_ONCE) {
            const size_t place = (size_t)(MIN(next + i, last) * a->heads);
            parts[i] = softmaxes[place];
            more[i] = *(const AlignedOctet *)(sums + place * (size_t)a->width);
        }
        schedule_fence();
        UNROLLED (i, PARTS_AT_ONCE) {
            const Blend blend = next + i <= last ? blend_softmax(&total, parts[i]) : (Blend){1, 0};
            UNROLLED (k, OCTET)
                sum[k] = next + i <= last ? fused(more[i][k], blend.add, sum[k] * blend.keep) : sum[k];
        }
    }
    return sum * (1 / total.weight);
}

// Merges the parts, and prepares the result for the output projection. A wave takes a group of the padded heads.
// Blocks: [groups, four to each; rows].
KERNEL(4 * WAVE) void attention_merge(AttentionArguments a) {
    const int row = block_index(1), group = block_index(0) * 4 + wave_index();
    const unsigned column = (unsigned)(group * GROUP_COLUMNS + lane_index() * OCTET);
    const int head = (int)(column / (unsigned)a.width), entry = (int)column - head * a.width;
    if (group * GROUP_COLUMNS >= a.heads * a.width)
        return;
    Octet values = {0};
    if (head < a.heads) {
        const size_t at = (size_t)(row * a.heads + head) * (size_t)a.head_dim;
        const Octet gate = load_octet(a.query + 2 * at + a.head_dim, a.gated ? entry : a.head_dim, a.head_dim);
        values = merged_output(&a, row, head, entry);
        if (a.gated)
            UNROLLED (i, OCTET)
                values[i] *= sigmoid(gate[i]);
        if (!a.next.is_only_use)
            store_octet(a.output + at, entry, a.head_dim, values);
    }
    if (a.next.input)
        emit_forms(&a.next.out, row, group, values);
}
