// Encodes rows, LANES blocks at a time. A file in isa/ sets LANES and includes this.
#pragma once

#include <float.h>
#include <string.h>

#include "base/sizes.h"
#include "quant/encode.h"
#include "quant/encode/search.h"

enum { SMALL_BLOCK = 32 };

// Entry i of each array holds the i-th weight of every block.
typedef struct {
    Floats values[MAX_BLOCK_WEIGHTS], costs[MAX_BLOCK_WEIGHTS];
    BlockCodes blocks[LANES];
    bool weighed; // by an importance matrix
} Batch;

typedef float Quad __attribute__((vector_size(16)));

// From a run of floats for each lane to a vector for each place in the run, four by four.
INLINE void transpose(const float *const runs[LANES], int size, Floats *out) {
    for (int lane = 0; lane < LANES; lane += 4)
        for (int i = 0; i < size; i += 4) {
            Quad a, b, c, d;
            memcpy(&a, runs[lane] + i, sizeof a);
            memcpy(&b, runs[lane + 1] + i, sizeof b);
            memcpy(&c, runs[lane + 2] + i, sizeof c);
            memcpy(&d, runs[lane + 3] + i, sizeof d);
            const Quad ab01 = {a[0], b[0], a[1], b[1]}, ab23 = {a[2], b[2], a[3], b[3]};
            const Quad cd01 = {c[0], d[0], c[1], d[1]}, cd23 = {c[2], d[2], c[3], d[3]};
            memcpy((float *)&out[i] + lane, &(Quad){ab01[0], ab01[1], cd01[0], cd01[1]}, sizeof a);
            memcpy((float *)&out[i + 1] + lane, &(Quad){ab01[2], ab01[3], cd01[2], cd01[3]}, sizeof a);
            memcpy((float *)&out[i + 2] + lane, &(Quad){ab23[0], ab23[1], cd23[0], cd23[1]}, sizeof a);
            memcpy((float *)&out[i + 3] + lane, &(Quad){ab23[2], ab23[3], cd23[2], cd23[3]}, sizeof a);
        }
}

// An error costs more in a large weight, though less so where an importance matrix says what it costs. Lanes past the
// last block repeat it.
INLINE void load_batch(const Encoding *encoding, size_t first, int count, int size, Batch *batch) {
    const float *values[LANES], *importance[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        const size_t start = (first + (size_t)MIN(lane, count - 1)) * (size_t)size;
        values[lane] = encoding->values + start;
        importance[lane] = encoding->importance ? encoding->importance + start % encoding->columns : NULL;
    }
    transpose(values, size, batch->values);
    if (encoding->importance)
        transpose(importance, size, batch->costs);
    Floats total = {0};
    for (int i = 0; i < size; i++)
        total += magnitude(batch->values[i]);
    const Floats per_mean = divide_or_zero(splat((float)size * (encoding->importance ? 0.25f : 1)), total);
    for (int i = 0; i < size; i++) {
        const Floats cost = 1 + magnitude(batch->values[i]) * per_mean;
        batch->costs[i] = encoding->importance ? cost * batch->costs[i] : cost;
    }
}

INLINE void store_codes(Run run, Grid grid, int start, Batch *batch) {
    const Floats per_step = divide_or_zero(splat(1), grid.step);
    for (int i = 0; i < run.length; i++) {
        const Ints codes = __builtin_convertvector(code_of(run, grid, per_step, i), Ints) - run.lowest;
        for (int lane = 0; lane < LANES; lane++)
            batch->blocks[lane].codes[start + i] = (uint8_t)codes[lane];
    }
}

INLINE void store_units(Floats scale, Floats least, Batch *batch) {
    for (int lane = 0; lane < LANES; lane++) {
        batch->blocks[lane].scale = float_to_f16(scale[lane]);
        batch->blocks[lane].minimum = float_to_f16(least[lane]);
    }
}

INLINE void quantise_small(Batch *batch, int lowest, int highest) {
    const Run run = {batch->values, batch->costs, SMALL_BLOCK, lowest, highest};
    const Grid grid = lowest ? search_centred(run, batch->weighed) : search_with_base(run);
    store_units(grid.step, grid.base, batch);
    store_codes(run, grid, 0, batch);
}

INLINE void quantise_k(Batch *batch, int lowest, int highest) {
    const int runs = lowest ? Q6_K_SUB_BLOCKS : SUB_BLOCKS;
    const Run first = {batch->values, batch->costs, MAX_BLOCK_WEIGHTS / runs, lowest, highest};
    Scales scales;
    if (lowest) {
        search_k_centred(first, &scales);
    } else {
        search_k_with_base(first, batch->weighed, &scales);
        refit_units(first, &scales);
    }
    store_units(scales.scale, scales.minimum, batch);
    for (int lane = 0; lane < LANES; lane++)
        for (size_t j = 0; j < COUNT_OF(scales.subs); j++)
            batch->blocks[lane].subs[j] = (int8_t)scales.subs[j][lane];
    for (int j = 0; j < runs; j++) {
        const Floats base = lowest ? splat(0) : -scales.subs[SUB_BLOCKS + j] * scales.minimum;
        store_codes(run_at(first, j), (Grid){scales.subs[j] * scales.scale, base}, j * first.length, batch);
    }
}

static void encode_searched(const Encoding *encoding, size_t weights, uint8_t *out) {
    const WeightType type = encoding->type;
    const WeightTypeInfo *info = weight_type_info(type);
    const size_t blocks = weights / (size_t)info->block_weights;
    Batch batch;
    batch.weighed = encoding->importance;
    for (size_t first = 0; first < blocks; first += LANES) {
        const int count = (int)MIN(LANES, blocks - first);
        load_batch(encoding, first, count, info->block_weights, &batch);
        if (type == WEIGHT_Q6_K)
            quantise_k(&batch, -32, 31);
        else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
            quantise_k(&batch, 0, type == WEIGHT_Q4_K ? 15 : 31);
        else if (type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1)
            quantise_small(&batch, 0, type == WEIGHT_Q4_1 ? 15 : 31);
        else if (type == WEIGHT_Q4_0)
            quantise_small(&batch, -8, 7);
        else
            quantise_small(&batch, -16, 15);
        for (int lane = 0; lane < count; lane++)
            block_pack(type, &batch.blocks[lane], out + (first + lane) * info->block_bytes);
    }
}

// Magnitudes order as their bits do, and NaN's are the highest.
INLINE float largest_magnitude(const float *values, size_t count) {
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = float_bits(values[i]) & INT32_MAX;
        largest = MAX(largest, bits);
    }
    return float_from_bits(largest);
}

// As GGUF's reference has it: the largest magnitude becomes 127, and halves round away from zero.
static void encode_q8_0(const float *restrict values, size_t count, uint8_t *restrict out) {
    for (const float *end = values + count; values < end; values += SMALL_BLOCK, out += 2 + SMALL_BLOCK) {
        const float scale = largest_magnitude(values, SMALL_BLOCK) / INT8_MAX;
        const float per_step = scale > 1e-30f ? 1 / scale : 0;
        const uint16_t half = float_to_f16(scale);
        memcpy(out, &half, sizeof half);
        for (int i = 0; i < SMALL_BLOCK; i++)
            out[2 + i] = (uint8_t)(int)(values[i] * per_step + copysignf(0x1.fffffep-2f, values[i]));
    }
}

static void encode_halves(WeightType type, const float *values, size_t count, uint8_t *out) {
    for (size_t i = 0; i < count; i++) {
        const uint16_t half = type == WEIGHT_F16 ? float_to_f16(values[i]) : float_to_bf16(values[i]);
        memcpy(out + i * sizeof half, &half, sizeof half);
    }
}

// In runs of a constant length, which the compiler vectorises.
static bool all_within(const float *values, size_t count, float limit) {
    enum { RUN = 256 };
    for (; count >= RUN; values += RUN, count -= RUN)
        if (!(largest_magnitude(values, RUN) <= limit))
            return false;
    return largest_magnitude(values, count) <= limit;
}

static bool encode_any_type(const Encoding *encoding, void *out) {
    const WeightType type = encoding->type;
    const size_t count = (size_t)encoding->rows * (size_t)encoding->columns;
    if (!all_within(encoding->values, count, type == WEIGHT_F32 ? FLT_MAX : type == WEIGHT_BF16 ? BF16_MAX : F16_MAX))
        return false;
    if (type == WEIGHT_F32)
        memcpy(out, encoding->values, count * sizeof(float));
    else if (type == WEIGHT_F16 || type == WEIGHT_BF16)
        encode_halves(type, encoding->values, count, out);
    else if (type == WEIGHT_Q8_0)
        encode_q8_0(encoding->values, count, out);
    else
        encode_searched(encoding, count, out);
    return true;
}
