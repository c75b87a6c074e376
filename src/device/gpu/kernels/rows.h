// Kernels that move rows: a token's of the embedding, a pick's of the residual, and other cards' partial sums.
#pragma once

#include "device/gpu/kernels/weights.h"

// Vectors are indexed by constants only, or they would leave their registers.
INLINE float integer_weight(Scheme scheme, const uint8_t *group, int output, int strip, int h, int t, int byte) {
    const Words4 header = load_chunk(group, 0, output);
    const Words2 high = load_high_bits(scheme, group, strip / 4, t, output);
    const uint32_t word = unfold_word(scheme, load_low_bits(scheme, group, strip / 4, t, h, output), high, strip, h);
    const float code = (float)((int8_t)(word >> 8 * byte) >> code_shift(scheme));
    if (!scheme.sub_scales) {
        const float scaled = strip_factor(header, strip) * code;
        return scheme.minimums ? scaled + strip_factor(load_chunk(group, 1, output), strip) : scaled;
    }
    const int sub = scheme.minimums ? sub_scale(scheme, header, strip)
                    : h             ? sub_scale(scheme, header, 2 * strip + 1)
                                    : sub_scale(scheme, header, 2 * strip);
    const float scaled = group_scale(scheme, group, header, output) * (float)sub * code;
    return scheme.minimums ? scaled - half_of_word(header[0], 1) * (float)(uint8_t)(sub_minimums(header) >> 8 * strip)
                           : scaled;
}

INLINE float weight_at(Layout layout, const uint8_t *group, int output, int column) {
    if (layout == LAYOUT_F32)
        return ((const float *)group)[(column / 4 * PANEL_OUTPUTS + output) * 4 + column % 4];
    if (layout >= LAYOUT_F16) {
        const uint16_t bits = ((const uint16_t *)group)[(column / 16 * PANEL_OUTPUTS + output) * 16 + column % 16];
        return layout == LAYOUT_F16 ? half_to_float(bits) : bf16_to_float(bits);
    }
    float weight = 0;
    UNROLLED (strip, GROUP_STRIPS)
        if (strip == wave_index())
            weight =
                integer_weight(scheme_of(layout), group, output, strip, column / 16 % 2, column / 4 % 4, column % 4);
    return weight;
}

// Blocks: [groups, rows].
KERNEL(GROUP_COLUMNS) void embed_tokens(EmbedArguments a) {
    const int row = block_index(1), token = a.step->rows[row].token;
    const int column = block_index(0) * GROUP_COLUMNS + thread_index();
    const size_t group = (size_t)(token / PANEL_OUTPUTS) * (size_t)a.groups + (size_t)block_index(0);
    if (column < a.columns)
        a.output[(size_t)row * (size_t)a.columns + (size_t)column] =
            weight_at(a.layout, a.weights + group * (size_t)group_bytes(scheme_of(a.layout)), token % PANEL_OUTPUTS,
                      thread_index());
}

// Blocks: [runs of 256 columns, picks].
KERNEL(256) void gather_picks(GatherArguments a) {
    const int pick = block_index(1), column = block_index(0) * 256 + thread_index();
    if (column < a.width)
        a.output[pick * a.width + column] = a.input[a.step->picks[pick] * a.width + column];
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
