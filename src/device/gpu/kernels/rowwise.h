// Kernels that take a row at a time: the embedding, norms, gathering output rows, and adding other cards' partial sums.
#pragma once

#include "device/gpu/kernels/weights.h"

// Vectors are indexed by constants only, or they would leave their registers.
INLINE float integer_weight(Scheme scheme, Lookup lookup, const uint8_t *group, int output, int strip, int column) {
    const int h = column / 16 % 2;
    const Words4 header = load_header(scheme, group, output);
    const uint32_t word =
        unpack_word(scheme, lookup, load_planes(scheme, group, strip / 4, column / 4 % 4, output), strip, h);
    const float code = (float)(int8_t)(word >> column % 4 * 8) * code_unit(scheme, lookup);
    if (!scheme.sub_scales) {
        const float scaled = strip_factor(scheme, lookup, header, strip) * code;
        return scheme.minimums ? scaled + strip_factor(scheme, lookup, load_chunk(group, 1, output), strip) : scaled;
    }
    const int sub = !scheme.half_strips ? sub_scale(scheme, header, strip)
                    : h                 ? sub_scale(scheme, header, 2 * strip + 1)
                                        : sub_scale(scheme, header, 2 * strip);
    const uint32_t factors = group_factors(scheme, group, header, output);
    const float scaled = half_of_word(factors, 0) * (float)sub * code;
    if (!scheme.minimums)
        return scaled;
    return scaled - half_of_word(factors, 1) * (float)(uint8_t)(sub_minimums(scheme, header, h) >> 8 * strip);
}

INLINE float weight_at(Layout layout, Lookup lookup, const uint8_t *weights, size_t group_index, int output,
                       int column) {
    const uint8_t *group = weights + group_index * (size_t)group_bytes(scheme_of(layout));
    if (layout == LAYOUT_F32)
        return ((const float *)group)[(column / 4 * PANEL_OUTPUTS + output) * 4 + column % 4];
    if (layout >= LAYOUT_F16) {
        const uint16_t bits = ((const uint16_t *)group)[(column / 16 * PANEL_OUTPUTS + output) * 16 + column % 16];
        return layout == LAYOUT_F16 ? half_to_float(bits) : bf16_to_float(bits);
    }
    float weight = 0;
    UNROLLED (strip, GROUP_STRIPS)
        if (strip == wave_index())
            weight = integer_weight(scheme_of(layout), lookup, group, output, strip, column);
    return weight;
}

// row[column] (+)= value + bias[column]; `bias` may be NULL.
INLINE void finish_entry(float value, const float *bias, int column, bool adds, float *row) {
    const float biased = bias ? value + bias[column] : value;
    row[column] = adds ? row[column] + biased : biased;
}

// Blocks: [groups, rows]. Each layout has code of its own: given one that is known only at run time, clang 23 inverts a
// branch in integer_weight.
KERNEL(GROUP_COLUMNS) void embed_tokens(EmbedArguments a) {
    const int row = block_index(1), index = a.by_position ? a.step->rows[row].position : a.step->rows[row].token;
    const int column = block_index(0) * GROUP_COLUMNS + thread_index();
    const size_t group = (size_t)(index / PANEL_OUTPUTS) * (size_t)a.groups + (size_t)block_index(0);
    if (column >= a.columns)
        return;
    float weight = 0;
#define EMBED(name)                \
    if (a.layout == LAYOUT_##name) \
        weight =                   \
            weight_at(LAYOUT_##name, lookup_of(a.palette), a.weights, group, index % PANEL_OUTPUTS, thread_index());
    EACH_LAYOUT(EMBED)
    finish_entry(weight * a.scale, a.bias, column, a.adds, a.output + (size_t)row * (size_t)a.columns);
}

// Blocks: [rows]. A thread reads only what it writes, so the output may be the input.
KERNEL(256) void norm_rows(NormArguments a) {
    const float *input = a.input + (size_t)block_index(0) * (size_t)a.width;
    float *output = a.output + (size_t)block_index(0) * (size_t)a.output_width;
    float mean = 0, scale = a.scale;
    if (a.weights && a.centres) {
        float sum = 0;
        for (int i = thread_index(); i < a.width; i += 256)
            sum += input[i];
        mean = block_sum(sum) / (float)a.width;
    }
    if (a.weights) {
        float squares = 0;
        for (int i = thread_index(); i < a.width; i += 256)
            squares = fused(input[i] - mean, input[i] - mean, squares);
        scale *= fast_rsqrt(block_sum(squares) / (float)a.width + a.epsilon);
    }
    for (int i = thread_index(); i < a.width; i += 256) {
        const float scaled = (input[i] - mean) * scale;
        finish_entry(a.weights ? scaled * a.weights[i] : scaled, a.bias, i, a.adds, output);
    }
}

// Blocks: [runs of 256 columns, output rows].
KERNEL(256) void gather_outputs(GatherArguments a) {
    const int output_row = block_index(1), column = block_index(0) * 256 + thread_index();
    if (column < a.width)
        a.output[output_row * a.width + column] =
            a.input[step_word(a.step, a.step->first_output + output_row) * a.width + column];
}

// Blocks: [runs of 256 columns, rows].
KERNEL(256) void add_rows(AddArguments a) {
    const int column = block_index(0) * 256 + thread_index(), at = block_index(1) * a.width + column;
    if (column >= a.width)
        return;
    float sum = a.output[at];
    UNROLLED (input, MAX_CARDS)
        if (input < a.count)
            sum += a.inputs[input][at];
    a.output[at] = sum;
}
