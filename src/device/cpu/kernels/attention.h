// Attention over one segment of keys. Scores and weighted values are the same small product of floats and a tile of
// f16 or int8, with lanes across keys for the first and across the head's width for the second. The scales of q8_0 stay
// out of that product's loop: a key's multiplies its sum, and a value's multiplies its weight.
#pragma once

#include <float.h>
#include <math.h>

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/vector.h"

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
        prefetch_ahead(line, TILE_COLUMNS * entry_bytes);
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

static void score_q8_0_keys(const Segment *segment, int page, int width, int q, int rows) {
    float *scores = segment->scores + q * SEGMENT_KEYS + page * PAGE_TOKENS;
    for (int entry = 0; entry < width; entry += TILE_COLUMNS) {
        const uint8_t *tile = segment->pages[page] + kv_tile_offset(KV_Q8_0, entry);
        prefetch_ahead(tile, KV_SCALES_BYTES);
        multiply_tile(KV_Q8_0, rows,
                      (TileProduct){segment->queries + q * width + entry, width, tile + KV_SCALES_BYTES,
                                    MIN(TILE_COLUMNS, segment->head_dim - entry), scores, SEGMENT_KEYS, entry > 0,
                                    tile});
    }
}

// Scores of masked keys are computed from whatever the page holds, and never read.
static void score_page(const Segment *segment, int page, int width) {
    for (int q = 0, rows; q < segment->count; q += rows) {
        rows = next_tile_rows(segment->count - q);
        if (segment->visible[q + rows - 1] <= page * PAGE_TOKENS)
            continue;
        if (segment->key_type == KV_Q8_0)
            score_q8_0_keys(segment, page, width, q, rows);
        else
            multiply_tile(KV_F16, rows,
                          (TileProduct){segment->queries + q * width, width, segment->pages[page], segment->head_dim,
                                        segment->scores + q * SEGMENT_KEYS + page * PAGE_TOKENS, SEGMENT_KEYS, false,
                                        NULL});
    }
}

// Turns the visible scores into weights, in place.
static Softmax weigh_scores(float *scores, int hidden, int visible) {
    if (hidden == visible) {
        memset(scores, 0, sizeof *scores * visible);
        return (Softmax){-FLT_MAX, 0};
    }
    const int padded = ROUND_UP(visible, LANES);
    for (int i = 0; i < hidden; i++)
        scores[i] = -INFINITY;
    for (int i = visible; i < padded; i++)
        scores[i] = -INFINITY;
    Floats peaks = load(scores), totals = {0};
    for (int i = LANES; i < padded; i += LANES)
        peaks = maximum(peaks, load(scores + i));
    const float peak = max_lane(peaks);
    for (int i = 0; i < padded; i += LANES) {
        const Floats weights = exponential(load(scores + i) - peak);
        store(scores + i, weights);
        totals += weights;
    }
    return (Softmax){peak, sum_lanes(totals)};
}

// These two add the page's values from `first` up to `end` to the sums of some queries.
static void add_f16_values(const Segment *segment, int page, int width, int q, int rows, int first, int end) {
    const uint8_t *values = segment->pages[page] + kv_tile_offset(segment->key_type, width) + first * TILE_COLUMNS * 2;
    const float *weights = segment->scores + q * SEGMENT_KEYS + page * PAGE_TOKENS + first;
    for (int column = 0; first < end && column < width; column += TILE_COLUMNS)
        multiply_tile(KV_F16, rows,
                      (TileProduct){weights, SEGMENT_KEYS, values + kv_tile_offset(KV_F16, column), end - first,
                                    segment->sums + q * width + column, width, true, NULL});
}

// The whole page's weights are scaled, but those outside the range are never read.
static void add_q8_0_values(const Segment *segment, int page, int width, int q, int rows, int first, int end) {
    const uint8_t *values = segment->pages[page] + kv_tile_offset(segment->key_type, width);
    const float *weights = segment->scores + q * SEGMENT_KEYS + page * PAGE_TOKENS;
    for (int column = 0; first < end && column < width; column += TILE_COLUMNS) {
        const uint8_t *tile = values + kv_tile_offset(KV_Q8_0, column);
        alignas(64) float scaled[QUERY_TILE * PAGE_TOKENS];
        prefetch_ahead(tile, KV_SCALES_BYTES);
        UNROLLED (v, TILE_VECTORS) {
            const Floats scales = load_f16(tile + v * LANES * 2);
            for (int r = 0; r < rows; r++)
                store(scaled + r * PAGE_TOKENS + v * LANES, load(weights + r * SEGMENT_KEYS + v * LANES) * scales);
        }
        multiply_tile(KV_Q8_0, rows,
                      (TileProduct){scaled + first, PAGE_TOKENS, tile + KV_SCALES_BYTES + first * TILE_COLUMNS,
                                    end - first, segment->sums + q * width + column, width, true, NULL});
    }
}

INLINE void add_values(const Segment *segment, int page, int width, int q, int rows, int first, int end) {
    (segment->value_type == KV_Q8_0 ? add_q8_0_values : add_f16_values)(segment, page, width, q, rows, first, end);
}

INLINE int visible_in_page(const Segment *segment, int q, int page) {
    return MAX(0, MIN(PAGE_TOKENS, segment->visible[q] - page * PAGE_TOKENS));
}

// A tile takes the keys that all of its queries see, and each query goes on alone over the rest of its own. A masked
// value is thus never multiplied, not even by zero: a recycled page may hold NaN.
static void sum_page(const Segment *segment, int page, int width) {
    for (int q = 0, rows; q < segment->count; q += rows) {
        rows = next_tile_rows(segment->count - q);
        const int shared = visible_in_page(segment, q, page);
        add_values(segment, page, width, q, rows, 0, shared);
        for (int r = 1; r < rows && shared < PAGE_TOKENS; r++)
            add_values(segment, page, width, q + r, 1, shared, visible_in_page(segment, q + r, page));
    }
}

static void attend(const Segment *segment) {
    const int width = ROUND_UP(segment->head_dim, HEAD_ALIGNMENT);
    const int pages = DIVIDE_UP(segment->visible[segment->count - 1], PAGE_TOKENS);
    for (int page = 0; page < pages; page++)
        score_page(segment, page, width);
    for (int q = 0; q < segment->count; q++)
        segment->softmax[q] = weigh_scores(segment->scores + q * SEGMENT_KEYS, segment->hidden[q], segment->visible[q]);
    memset(segment->sums, 0, sizeof(float) * segment->count * width);
    for (int page = 0; page < pages; page++)
        sum_page(segment, page, width);
}

static void merge(Softmax *total, float *total_sums, Softmax part, const float *part_sums, int width) {
    const float peak = MAX(total->peak, part.peak);
    const Floats keep = exponential(splat(total->peak - peak)), add = exponential(splat(part.peak - peak));
    for (int i = 0; i < width; i += LANES)
        store(total_sums + i, multiply_add(load(part_sums + i), add, load(total_sums + i) * keep));
    *total = (Softmax){peak, total->weight * keep[0] + part.weight * add[0]};
}
