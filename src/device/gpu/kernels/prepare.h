// Puts activations into the forms that matmuls read. A wave takes one row's group, and a lane an octet of it.
#pragma once

#include "device/gpu/kernels/math.h"

enum { STRIP_LANES = STRIP_COLUMNS / OCTET };

INLINE void *record_of(const Prepared *out, Form form, int row, int group) {
    return out->forms[form] + (size_t)(row / TILE_SIDE * out->groups + group) * (size_t)record_bytes(form);
}

// A peak that is not finite gives a scale that is not, and so products that are not.
INLINE void emit_int8(Int8Record *record, Form form, int item, Octet values, float peak) {
    const int strip = lane_index() / STRIP_LANES, share = lane_index() % STRIP_LANES;
    const float to_integer = 0x1.8p23f, scale = peak * (1.0f / 127), steps = peak > 1e-30f ? fast_reciprocal(scale) : 0;
    uint32_t *words = (uint32_t *)&record->strips[strip][item * ITEM_BYTES] + int8_word_place(2 * share);
    uint32_t sum_bits = 0;
    UNROLLED (word, 2) {
        Words4 codes; // each in the low byte of a float
        UNROLLED (i, 4)
            sum_bits += codes[i] = float_bits(fused(values[4 * word + i], steps, to_integer));
        const Words2 pairs = {look_up_bytes((Words2){codes[0], codes[1]}, 0x0400),
                              look_up_bytes((Words2){codes[2], codes[3]}, 0x0400)};
        words[int8_word_place(word)] = look_up_bytes(pairs, 0x05040100);
    }
    const float sum = sum_over_lanes((float)(int16_t)sum_bits, 2), other_sum = shuffle_float(sum, 2);
    if (share)
        return;
    if (form == FORM_GROUP_INT8)
        ((uint32_t *)record->sums)[item * GROUP_STRIPS + strip] = pack_halves(sum, other_sum);
    else
        record->totals[strip][item] = scale * (sum + other_sum);
    if (form == FORM_STRIP_INT8 || strip == 0)
        record->scales[strip][item] = scale;
}

INLINE void emit_halves(HalfRecord *record, int item, Words4 halves, float scale) {
    ((Words4 *)record->operands[lane_index() / 2])[2 * item + lane_index() % 2] = halves;
    if (lane_index() == 0)
        record->scales[item] = scale;
}

// Writes a group in each form that is wanted. Every lane of the wave must call it; past the last column, with zeros.
INLINE void emit_forms(const Prepared *out, int row, int group, Octet values) {
    const int item = row % TILE_SIDE;
    uint32_t own_peak = 0;
    UNROLLED (i, OCTET)
        own_peak = MAX(own_peak, magnitude_bits(values[i]));
    const uint32_t strip_peak = max_over_lanes(own_peak, STRIP_LANES), peak = max_over_lanes(own_peak, WAVE);
    ROLLED for (Form form = FORM_GROUP_INT8; form <= FORM_STRIP_INT8; form++) {
        uint8_t *records = form == FORM_GROUP_INT8 ? out->forms[FORM_GROUP_INT8] : out->forms[FORM_STRIP_INT8];
        if (records)
            emit_int8((Int8Record *)records + (size_t)(row / TILE_SIDE * out->groups + group), form, item, values,
                      float_from_bits(form == FORM_GROUP_INT8 ? peak : strip_peak));
    }
    Words4 halves = {0};
    if (out->forms[FORM_F16]) { // the peak lands between 2^13 and 2^14
        const uint32_t exponent = MIN(MAX(peak >> 23, 20U), 254U) - 13;
        const Octet scaled = values * float_from_bits((254 - exponent) << 23);
        UNROLLED (i, 4)
            halves[i] = pack_halves(scaled[2 * i], scaled[2 * i + 1]);
        emit_halves(record_of(out, FORM_F16, row, group), item, halves, float_from_bits(exponent << 23));
    }
    if (out->forms[FORM_BF16]) {
        UNROLLED (i, 4)
            halves[i] = float_to_bf16(values[2 * i]) | (uint32_t)float_to_bf16(values[2 * i + 1]) << 16;
        emit_halves(record_of(out, FORM_BF16, row, group), item, halves, 1);
    }
    if (out->forms[FORM_F32])
        UNROLLED (half, 2)
            ((Floats4 *)record_of(out, FORM_F32, row, group))[(2 * lane_index() + half) * TILE_SIDE + item] =
                (Floats4){values[4 * half], values[4 * half + 1], values[4 * half + 2], values[4 * half + 3]};
}

// The octets that a lane loads at once, so that it waits on memory once for all of them.
enum { LOADED_OCTETS = IS_NVIDIA ? 2 : 4 };

typedef struct {
    Octet at[LOADED_OCTETS];
} Octets;

// Takes the first, and moves the others up. A rolled loop can then go through registers.
INLINE Octet next_octet(Octets *octets) {
    const Octet first = octets->at[0];
    UNROLLED (i, LOADED_OCTETS - 1)
        octets->at[i] = octets->at[i + 1];
    return first;
}

// A thread's share of a run of a row, and of the norm's weights if there are any.
INLINE void load_run_of_row(const float *row, const float *norm, int first_column, int columns, Octets *values,
                            Octets *weights) {
    const float *rows[2 * LOADED_OCTETS];
    int firsts[2 * LOADED_OCTETS];
    Octet both[2 * LOADED_OCTETS];
    UNROLLED (i, LOADED_OCTETS) {
        rows[i] = row, rows[LOADED_OCTETS + i] = norm;
        firsts[i] = first_column + (i * BLOCK_THREADS + thread_index()) * OCTET;
        firsts[LOADED_OCTETS + i] = norm ? firsts[i] : columns;
    }
    load_octets(weights ? 2 * LOADED_OCTETS : LOADED_OCTETS, rows, firsts, columns, both);
    UNROLLED (i, LOADED_OCTETS) {
        values->at[i] = both[i];
        if (weights)
            weights->at[i] = both[LOADED_OCTETS + i];
    }
}

INLINE float add_all_squares(Octets octets, float sum) {
    UNROLLED (i, LOADED_OCTETS)
        sum = add_squares(octets.at[i], sum);
    return sum;
}

// A whole row, by a whole block. Thread t reads only the octets t, t + BLOCK_THREADS and so on.
INLINE void prepare_row(const Preparation *p, int row) {
    const int columns = p->out.columns, run = LOADED_OCTETS * BLOCK_THREADS * OCTET;
    const float *input = p->input + (size_t)row * (size_t)columns;
    float scale = 0;
    ROLLED for (int first = 0; first < columns; first += run) {
        Octets values, weights, more;
        load_run_of_row(input, p->norm, first, columns, &values, &weights);
        if (p->norm) {
            if (first == 0) {
                float squares = add_all_squares(values, 0);
                ROLLED for (int later = run; later < columns; later += run) {
                    load_run_of_row(input, NULL, later, columns, &more, NULL);
                    squares = add_all_squares(more, squares);
                }
                scale = inverse_rms(block_sum(squares), columns, p->epsilon);
            }
            UNROLLED (i, LOADED_OCTETS)
                values.at[i] = values.at[i] * scale * weights.at[i];
        }
        const int end = MIN((first + run) / GROUP_COLUMNS, p->out.groups);
        ROLLED for (int group = first / GROUP_COLUMNS + wave_index(); group < end; group += BLOCK_WAVES)
            emit_forms(&p->out, row, group, next_octet(&values));
    }
}

// One group of the batch's items that are in use, by a whole block. The input's rows are `out->columns` apart, and the
// first `width` of each count. Both are multiples of eight.
INLINE void prepare_group(const Prepared *out, const float *input, int width, ExpertBatch batch, int group) {
    ROLLED for (int first = wave_index(); first < batch.count; first += LOADED_OCTETS * BLOCK_WAVES) {
        Octets values;
        UNROLLED (i, LOADED_OCTETS) {
            const int item = batch.first_item + MIN(first + i * BLOCK_WAVES, batch.count - 1);
            values.at[i] = load_whole_octet(input + (size_t)item * (size_t)out->columns,
                                            group * GROUP_COLUMNS + lane_index() * OCTET, width);
        }
        ROLLED for (int i = first; i < MIN(batch.count, first + LOADED_OCTETS * BLOCK_WAVES); i += BLOCK_WAVES) {
            const Octet own = next_octet(&values);
            if (batch.takers >> i % 32 & 1)
                emit_forms(out, batch.first_item + i, group, own);
        }
    }
}

// After a block of a gated pair has stored `columns` columns from `first_column` on, of the batch numbered `index`.
INLINE void prepare_gated_if_last(const GpuMatmul *matmul, int width, ExpertBatch batch, int index, int first_column,
                                  int columns) {
    const Preparation *next = &matmul->next;
    const int group = first_column / GROUP_COLUMNS, in_group = MIN(width - group * GROUP_COLUMNS, GROUP_COLUMNS);
    if (is_last_to_arrive(&matmul->arrivals[index * next->out.groups + group], DIVIDE_UP(in_group, columns)))
        prepare_group(&next->out, next->input, width, batch, group);
}

// Blocks: [rows].
KERNEL(BLOCK_THREADS) void prepare_input(Preparation a) {
    prepare_row(&a, block_index(0));
}
