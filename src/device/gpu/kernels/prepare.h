// Puts activations into the forms that matmuls read. A block has one row's group, a thread one value, a wave one strip.
#pragma once

#include "device/gpu/kernels/math.h"

INLINE void *record_of(Prepared out, Form form, int row, int group) {
    return out.forms[form] + (size_t)(row / TILE_SIDE * out.groups + group) * (size_t)record_bytes(form);
}

// A peak that is not finite gives a scale that is not, and so products that are not.
INLINE void emit_int8(Int8Record *record, int item, float value, float peak) {
    const int strip = wave_index(), lane = lane_index();
    const int code = round_to_byte(value * (peak > 1e-30f ? 127 / peak : 0));
    const float sum = sum_over_lanes((float)code, WAVE / 2), other_sum = shuffle_float(sum, WAVE / 2);
    record->strips[strip][item * ITEM_BYTES + int8_word_place(lane / 4) * 4 + lane % 4] = (uint8_t)code;
    if (lane == 0) {
        ((uint32_t *)record->sums)[item * GROUP_STRIPS + strip] = pack_halves(sum, other_sum);
        record->scales[strip][item] = peak / 127;
        record->totals[strip][item] = peak / 127 * (sum + other_sum);
    }
}

INLINE void emit_half(HalfRecord *record, int item, uint16_t bits, float scale) {
    const int column = thread_index();
    ((uint16_t *)record->operands[column / 16])[item * 16 + column % 16] = bits;
    if (column == 0)
        record->scales[item] = scale;
}

// Writes a value in each form that is wanted. Every thread of the block must call it; past the last column, with 0.
INLINE void emit_forms(Prepared out, int row, int group, float value) {
    const int item = row % TILE_SIDE;
    const float strip_peak = wave_peak(value), peak = float_from_bits(max_over_waves(float_bits(strip_peak)));
    if (out.forms[FORM_GROUP_INT8])
        emit_int8(record_of(out, FORM_GROUP_INT8, row, group), item, value, peak);
    if (out.forms[FORM_STRIP_INT8])
        emit_int8(record_of(out, FORM_STRIP_INT8, row, group), item, value, strip_peak);
    if (out.forms[FORM_F16]) { // the peak lands between 2^13 and 2^14
        const uint32_t exponent = MIN(MAX(float_bits(peak) >> 23, 20U), 254U) - 13;
        emit_half(record_of(out, FORM_F16, row, group), item,
                  float_to_half(value * float_from_bits((254 - exponent) << 23)), float_from_bits(exponent << 23));
    }
    if (out.forms[FORM_BF16])
        emit_half(record_of(out, FORM_BF16, row, group), item, float_to_bf16(value), 1);
    if (out.forms[FORM_F32])
        ((FloatRecord *)record_of(out, FORM_F32, row, group))->quads[thread_index() / 4][item][thread_index() % 4] =
            value;
}

INLINE float block_inverse_rms(const float *values, int count, float epsilon) {
    float squares = 0;
    for (int i = thread_index(); i < count; i += GROUP_COLUMNS)
        squares = fused(values[i], values[i], squares);
    return fast_rsqrt(block_sum(squares) / (float)count + epsilon);
}

// Blocks: [shares of a row's groups, rows].
KERNEL(GROUP_COLUMNS) void prepare_input(PrepareArguments a) {
    const int row = block_index(1), columns = a.out.columns;
    const float *input = a.input + (size_t)row * (size_t)columns;
    const float scale = a.norm ? block_inverse_rms(input, columns, a.epsilon) : 1;
    for (int group = block_index(0); group < a.out.groups; group += a.shares) {
        const int i = group * GROUP_COLUMNS + thread_index();
        emit_forms(a.out, row, group, i >= columns ? 0 : a.norm ? input[i] * scale * a.norm[i] : input[i]);
    }
}
