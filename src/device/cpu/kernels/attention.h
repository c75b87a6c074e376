// Attention over one segment of keys. Scores and weighted values are the same small product of floats and a tile of
// f16 or int8, with lanes across keys for the first and across the head's width for the second. The scales of q8_0 stay
// out of that product's loop: a key's multiplies its sum, and a value's multiplies its weight.
#pragma once

#include <math.h>

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/prefetch.h"

enum {
    TILE_COLUMNS = STATE_COLUMNS,
    TILE_VECTORS = TILE_COLUMNS / LANES,
    QUERY_TILE = 12 / TILE_VECTORS, // twelve sums hide the latency of a multiply-add, and fit 16 registers
};
_Static_assert((int)PAGE_TOKENS == (int)TILE_COLUMNS, "a page's keys are one tile");

// out[r] (+)= scales × Σ factors[r][i] × lines[i], for i below `depth`.
typedef struct {
    const float *factors;
    int factor_stride;
    const uint8_t *lines; // of TILE_COLUMNS entries each
    int depth;
    float *out;
    int out_stride;
    bool accumulate;
    const uint8_t *scales; // an f16 for each column, or NULL
    ptrdiff_t ahead;       // from each line to one to prefetch
} TileProduct;

INLINE void multiply_tile_rows(KvType type, int rows, const TileProduct *product) {
    const int entry_bytes = type == KV_F16 ? 2 : 1;
    const bool continues = product->accumulate && !product->scales;
    Floats sums[QUERY_TILE][TILE_VECTORS];
    UNROLLED (r, rows)
        UNROLLED (v, TILE_VECTORS) {
            sums[r][v] = continues ? load(product->out + r * product->out_stride + v * LANES) : (Floats){0};
        }
    for (int i = 0; i < product->depth; i++) {
        const uint8_t *line = product->lines + i * TILE_COLUMNS * entry_bytes;
        prefetch_next(line + product->ahead, TILE_COLUMNS * entry_bytes);
        UNROLLED (v, TILE_VECTORS) {
            const Floats entries = type == KV_F16 ? load_f16(line + v * LANES * 2) : load_int8(line + v * LANES);
            UNROLLED (r, rows) {
                sums[r][v] = multiply_add(entries, splat(product->factors[r * product->factor_stride + i]), sums[r][v]);
            }
        }
    }
    UNROLLED (r, rows)
        UNROLLED (v, TILE_VECTORS) {
            float *out = product->out + r * product->out_stride + v * LANES;
            if (product->scales)
                sums[r][v] = multiply_add(sums[r][v], load_f16(product->scales + v * LANES * 2),
                                          product->accumulate ? load(out) : (Floats){0});
            store(out, sums[r][v]);
        }
}

INLINE void multiply_tile(KvType type, int rows, TileProduct product) {
    UNROLLED (size, QUERY_TILE) {
        if (rows == size + 1)
            multiply_tile_rows(type, size + 1, &product);
    }
}

// The last two tiles share what is left evenly: a tile of one row waits on its own results.
INLINE int next_tile_rows(int remaining) {
    return remaining <= QUERY_TILE ? remaining : remaining < 2 * QUERY_TILE ? (remaining + 1) / 2 : QUERY_TILE;
}

// One page's keys or values, and some queries that read them.
typedef struct {
    const Segment *segment;
    int width; // head_dim, padded
    int page;
    const uint8_t *tiles;
    ptrdiff_t ahead; // to the tiles that are read next; 0 once those are on their way
    int q, rows;
} Visit;

INLINE float *scores_of(const Visit *visit) {
    return visit->segment->scores + visit->q * SEGMENT_KEYS + visit->page * PAGE_TOKENS;
}

static void score_f16_keys(const Visit *visit) {
    const Segment *segment = visit->segment;
    multiply_tile(KV_F16, visit->rows,
                  (TileProduct){segment->queries + visit->q * visit->width, visit->width, visit->tiles,
                                segment->head_dim, scores_of(visit), SEGMENT_KEYS, .ahead = visit->ahead});
}

static void score_q8_0_keys(const Visit *visit) {
    const Segment *segment = visit->segment;
    for (int entry = 0; entry < visit->width; entry += TILE_COLUMNS) {
        const uint8_t *tile = visit->tiles + kv_tile_offset(KV_Q8_0, entry);
        prefetch_next(tile + visit->ahead, KV_SCALES_BYTES);
        multiply_tile(KV_Q8_0, visit->rows,
                      (TileProduct){segment->queries + visit->q * visit->width + entry, visit->width,
                                    tile + KV_SCALES_BYTES, MIN(TILE_COLUMNS, segment->head_dim - entry),
                                    scores_of(visit), SEGMENT_KEYS, entry > 0, tile, visit->ahead});
    }
}

// Scores of masked keys are computed from whatever the page holds, and never read.
static void score_page(Visit visit) {
    const Segment *segment = visit.segment;
    for (; visit.q < segment->count; visit.q += visit.rows) {
        visit.rows = next_tile_rows(segment->count - visit.q);
        if (segment->ends[visit.q + visit.rows - 1] > visit.page * PAGE_TOKENS &&
            segment->firsts[visit.q] < (visit.page + 1) * PAGE_TOKENS) {
            (segment->key_type == KV_Q8_0 ? score_q8_0_keys : score_f16_keys)(&visit);
            visit.ahead = 0;
        }
    }
}

// Turns the scores from `first` up to `end` into weights, in place. A key's lane follows from its position, so the sum
// has one order wherever the range starts.
static Softmax weigh_scores(float *scores, int first, int end) {
    const int from = first / LANES * LANES, to = ROUND_UP(end, LANES);
    for (int i = from; i < first; i++)
        scores[i] = -INFINITY;
    for (int i = end; i < to; i++)
        scores[i] = -INFINITY;
    Floats peaks = load(scores + from), totals = {0};
    for (int i = from + LANES; i < to; i += LANES)
        peaks = maximum(peaks, load(scores + i));
    const float peak = max_lane(peaks);
    for (int i = from; i < to; i += LANES) {
        const Floats weights = exponential(load(scores + i) - peak);
        store(scores + i, weights);
        totals += weights;
    }
    return (Softmax){peak, sum_lanes(totals)};
}

// Adds the page's values from `first` up to `end` to the queries' sums.
static void add_f16_values(const Visit *visit, int first, int end) {
    const uint8_t *values = visit->tiles + first * TILE_COLUMNS * 2;
    float *sums = visit->segment->sums + visit->q * visit->width;
    for (int column = 0; first < end && column < visit->width; column += TILE_COLUMNS)
        multiply_tile(KV_F16, visit->rows,
                      (TileProduct){scores_of(visit) + first, SEGMENT_KEYS, values + kv_tile_offset(KV_F16, column),
                                    end - first, sums + column, visit->width, true, .ahead = visit->ahead});
}

// add_f16_values for q8_0. The whole page's weights are scaled, but those outside the range are never read.
static void add_q8_0_values(const Visit *visit, int first, int end) {
    const float *weights = scores_of(visit);
    float *sums = visit->segment->sums + visit->q * visit->width;
    for (int column = 0; first < end && column < visit->width; column += TILE_COLUMNS) {
        const uint8_t *tile = visit->tiles + kv_tile_offset(KV_Q8_0, column);
        alignas(64) float scaled[QUERY_TILE * PAGE_TOKENS];
        prefetch_next(tile + visit->ahead, KV_SCALES_BYTES);
        UNROLLED (v, TILE_VECTORS) {
            const Floats scales = load_f16(tile + v * LANES * 2);
            for (int r = 0; r < visit->rows; r++)
                store(scaled + r * PAGE_TOKENS + v * LANES, load(weights + r * SEGMENT_KEYS + v * LANES) * scales);
        }
        multiply_tile(KV_Q8_0, visit->rows,
                      (TileProduct){scaled + first, PAGE_TOKENS, tile + KV_SCALES_BYTES + first * TILE_COLUMNS,
                                    end - first, sums + column, visit->width, true, .ahead = visit->ahead});
    }
}

// The place in the visit's page that is nearest to one of the segment's keys.
INLINE int place_in_page(const Visit *visit, int key) {
    return MAX(0, MIN(PAGE_TOKENS, key - visit->page * PAGE_TOKENS));
}

typedef void AddValues(const Visit *visit, int first, int end);

// Takes each of a tile's queries alone over those of its keys that lie from `first` up to `end` in the page.
static void add_values_alone(AddValues *add_values, Visit visit, int first, int end) {
    const int end_query = visit.q + visit.rows;
    for (visit.rows = 1; visit.q < end_query; visit.q++)
        add_values(&visit, MAX(first, place_in_page(&visit, visit.segment->firsts[visit.q])),
                   MIN(end, place_in_page(&visit, visit.segment->ends[visit.q])));
}

// A tile takes the keys that all of its queries see, and each query goes alone over its own before and after them. A
// masked value is thus never multiplied, not even by zero: a recycled page may hold NaN.
static void sum_page(Visit visit) {
    const Segment *segment = visit.segment;
    AddValues *add_values = segment->value_type == KV_Q8_0 ? add_q8_0_values : add_f16_values;
    for (; visit.q < segment->count; visit.q += visit.rows, visit.ahead = 0) {
        visit.rows = next_tile_rows(segment->count - visit.q);
        const int shared_first = place_in_page(&visit, segment->firsts[visit.q + visit.rows - 1]);
        const int shared_end = MAX(shared_first, place_in_page(&visit, segment->ends[visit.q]));
        if (place_in_page(&visit, segment->firsts[visit.q]) < shared_first)
            add_values_alone(add_values, visit, 0, shared_first);
        add_values(&visit, shared_first, shared_end);
        if (shared_end < place_in_page(&visit, segment->ends[visit.q + visit.rows - 1]))
            add_values_alone(add_values, visit, shared_end, PAGE_TOKENS);
    }
}

static void attend(const Segment *segment) {
    const int width = ROUND_UP(segment->head_dim, HEAD_ALIGNMENT), first_page = segment->firsts[0] / PAGE_TOKENS;
    const int pages = DIVIDE_UP(segment->ends[segment->count - 1], PAGE_TOKENS) - first_page;
    const uint8_t *tiles[2 * SEGMENT_PAGES + 1]; // in the order that they are read
    for (int i = 0; i < pages; i++) {
        tiles[i] = segment->pages[first_page + i];
        tiles[pages + i] = tiles[i] + kv_tile_offset(segment->key_type, width);
    }
    tiles[2 * pages] = segment->next_page;

    for (int i = 0; i < pages; i++)
        score_page((Visit){segment, width, first_page + i, tiles[i], .ahead = tiles[i + 1] - tiles[i]});
    for (int q = 0; q < segment->count; q++)
        segment->softmax[q] = weigh_scores(segment->scores + q * SEGMENT_KEYS, segment->firsts[q], segment->ends[q]);
    memset(segment->sums, 0, sizeof(float) * segment->count * width);
    for (int i = pages; i < 2 * pages; i++)
        sum_page((Visit){segment, width, first_page + i - pages, tiles[i], .ahead = tiles[i + 1] - tiles[i]});
}

static void merge(Softmax *total, float *total_sums, Softmax part, const float *part_sums, int width) {
    const float peak = MAX(total->peak, part.peak);
    const Floats keep = exponential(splat(total->peak - peak)), add = exponential(splat(part.peak - peak));
    for (int i = 0; i < width; i += LANES)
        store(total_sums + i, multiply_add(load(part_sums + i), add, load(total_sums + i) * keep));
    *total = (Softmax){peak, total->weight * keep[0] + part.weight * add[0]};
}
