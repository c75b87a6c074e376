// The small ops that only drafters use.
#pragma once

#include "device/gpu/kernels/math.h"

// Blocks: [runs of 256 columns, spans]. A thread takes its column through the whole span, so it has read the state and
// the journal before it writes them.
KERNEL(256) void shift_rows(ShiftArguments a) {
    const Span *span = &a.step->spans[block_index(1)];
    const int column = block_index(0) * 256 + thread_index(), journal = span->journal * a.journal_rows;
    if (column >= a.width)
        return;
    float last = span->replay                   ? a.journals[(journal + span->replay - 1) * a.width + column]
                 : span->read_state != NO_STATE ? a.states[span->read_state * a.width + column]
                                                : 0;
    for (int row = span->first_row; row < span->first_row + span->row_count; row++) {
        a.output[row * a.width + column] = last;
        if (!a.input)
            return;
        last = a.input[row * a.width + column];
        const int draft = draft_index(span, row), save_state = a.step->rows[row].save_state;
        if (save_state != NO_STATE)
            a.states[save_state * a.width + column] = last;
        if (draft == -1)
            a.states[span->write_state * a.width + column] = last;
        if (draft >= 0)
            a.journals[(journal + draft) * a.width + column] = last;
    }
}

// Blocks: [runs of 256 columns, rows].
KERNEL(256) void convolve_rows(ConvolveArguments a) {
    const int row = block_index(1), column = block_index(0) * 256 + thread_index(), groups = a.width / a.group;
    const int before = row - a.step->rows[row].span.first_row;
    if (column >= a.width)
        return;
    float sum = a.adds ? a.output[row * a.width + column] : 0;
    for (int tap = 0; tap < a.taps && tap <= before; tap++) {
        const float weight = a.base[(a.side * a.taps + tap) * a.width + column] +
                             a.weights[((2 * row + a.side) * a.taps + tap) * groups + column / a.group];
        sum = fused(weight, a.input[(row - tap) * a.width + column], sum);
    }
    a.output[row * a.width + column] = sum;
}
