// The small ops that only drafters use.
#include <string.h>

#include "device/cpu/ops.h"

typedef struct {
    const Cpu *cpu;
    const ConvolveOp *op;
} Job;

static void shift_span(const Step *step, const Span *span, const ShiftOp *op) {
    const size_t bytes = sizeof(float) * op->width;
    float *journal = journal_of(op->journals, span, op->width), *first = row_of(op->output, span->first_row, op->width);
    if (span->replay)
        memcpy(first, journal + (span->replay - 1) * op->width, bytes);
    else if (span->read_state != NO_STATE)
        memcpy(first, row_of(op->states, span->read_state, op->width), bytes);
    else
        memset(first, 0, bytes);
    if (!op->input)
        return;
    memcpy(first + op->width, row_of(op->input, span->first_row, op->width), bytes * (span->row_count - 1));
    for (int row = span->first_row; row < span->first_row + span->row_count; row++) {
        const float *in = row_of(op->input, row, op->width);
        const int draft = draft_index(span, row);
        if (step->rows[row].save_state != NO_STATE)
            memcpy(row_of(op->states, step->rows[row].save_state, op->width), in, bytes);
        if (draft == -1)
            memcpy(row_of(op->states, span->write_state, op->width), in, bytes);
        if (draft >= 0 && journal)
            memcpy(journal + draft * op->width, in, bytes);
    }
}

void cpu_shift(Device *device, const Op *op) {
    const Step *step = ((Cpu *)device)->step;
    for (int i = 0; i < step->span_count; i++)
        shift_span(step, &step->spans[i], &op->shift);
}

static void convolve_row(void *context, int row, int thread) {
    (void)thread;
    const Job *job = context;
    const ConvolveOp *op = job->op;
    const Step *step = job->cpu->step;
    const int groups = op->width / op->group, before = row - step->spans[step->rows[row].span].first_row;
    float *out = row_of(op->output, row, op->width);
    if (!op->adds)
        memset(out, 0, sizeof *out * op->width);
    for (int tap = 0; tap < op->taps && tap <= before; tap++) {
        const float *in = row_of(op->input, row - tap, op->width);
        const float *base = row_of(op->base, op->side * op->taps + tap, op->width);
        const float *weights = row_of(op->weights, (2 * row + op->side) * op->taps + tap, groups);
        for (int group = 0; group < groups; group++)
            for (int i = group * op->group; i < (group + 1) * op->group; i++)
                out[i] += (base[i] + weights[group]) * in[i];
    }
}

void cpu_convolve(Device *device, const Op *op) {
    const Cpu *cpu = (Cpu *)device;
    pool_run(cpu->pool, cpu->step->row_count, convolve_row, &(Job){cpu, &op->convolve});
}
