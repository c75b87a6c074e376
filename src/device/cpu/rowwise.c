// The small ops, which take a row at a time.
#include <string.h>

#include "device/cpu/ops.h"

typedef struct {
    const Cpu *cpu;
    const Op *op;
} Job;

// A thread has room for one row.
ScratchBytes cpu_rowwise_scratch(const DeviceLimits *limits) {
    return (ScratchBytes){0, sizeof(float) * limits->columns};
}

static void run_rows(Device *device, const Op *op, bool output_rows_only, PoolTask *task) {
    const Cpu *cpu = (Cpu *)device;
    pool_run(cpu->pool, op_rows(cpu->step, output_rows_only), task, &(Job){cpu, op});
}

// Adds any bias to a row's values, and then adds them to `out`, unless they were computed there.
static void finish_row(const Cpu *cpu, float *values, const DeviceBuffer *bias, int width, float *out) {
    if (bias)
        cpu->kernels.accumulate(floats_of(bias), width, values);
    if (values != out)
        cpu->kernels.accumulate(values, width, out);
}

static void embed_row(void *context, int row, int thread) {
    const Job *job = context;
    const EmbedOp *op = &job->op->embed;
    const Row *own = &job->cpu->step->rows[row];
    const PackedMatrix matrix = packed_of(job->cpu, op->matrix);
    float *out = row_of(op->output, row, matrix.columns), *values = op->adds ? thread_scratch(job->cpu, thread) : out;
    unpack_row(&matrix, op->by_position ? own->position : own->token, values);
    if (op->scale != 0)
        job->cpu->kernels.sigmoid_gate(values, op->scale, NULL, matrix.columns, values);
    finish_row(job->cpu, values, op->bias, matrix.columns, out);
}

void cpu_embed(Device *device, const Op *op) {
    run_rows(device, op, false, embed_row);
}

static void rotation_row(void *context, int row, int thread) {
    (void)thread;
    const Job *job = context;
    const RotationsOp *op = &job->op->rotations;
    rope_rotation(op->rope, job->cpu->step->rows[row].position, row_of(op->output, row, rotation_floats(op->rope)));
}

void cpu_rotations(Device *device, const Op *op) {
    run_rows(device, op, false, rotation_row);
}

static void norm_row(void *context, int row, int thread) {
    const Job *job = context;
    const NormOp *op = &job->op->norm;
    const CpuKernels *kernels = &job->cpu->kernels;
    const float *in = row_of(op->input, row, op->width), scale = op->scale != 0 ? op->scale : 1;
    float *out = row_of(op->output, row, norm_output_width(op)) + op->first_column;
    float *values = op->adds ? thread_scratch(job->cpu, thread) : out;
    if (op->weights && op->centres) {
        kernels->centre(in, op->width, values);
        in = values;
    }
    if (op->weights)
        kernels->normalize(in, floats_of(op->weights), op->width, 1.0f / (float)op->width, op->epsilon, scale, values);
    else
        kernels->sigmoid_gate(in, scale, NULL, op->width, values);
    finish_row(job->cpu, values, op->bias, op->width, out);
}

void cpu_norm(Device *device, const Op *op) {
    run_rows(device, op, op->norm.output_rows_only, norm_row);
}

static void add_row(void *context, int row, int thread) {
    (void)thread;
    const Job *job = context;
    const AddOp *op = &job->op->add;
    for (int i = 0; i < op->count; i++)
        job->cpu->kernels.accumulate(row_of(op->inputs[i], row, op->width), op->width,
                                     row_of(op->output, row, op->width));
}

void cpu_add(Device *device, const Op *op) {
    run_rows(device, op, false, add_row);
}

void cpu_gather(Device *device, const Op *op) {
    const Step *step = ((Cpu *)device)->step;
    const int width = op->gather.width;
    for (int i = 0; i < step->output_count; i++)
        memcpy(row_of(op->gather.output, i, width), row_of(op->gather.input, step->output_rows[i], width),
               sizeof(float) * width);
}

static void top_k_row(void *context, int row, int thread) {
    (void)thread;
    const TopKOp *op = &((const Job *)context)->op->top_k;
    top_logits_make(row_of(op->logits, row, op->width), op->count, op->wanted, op->with_totals,
                    (TopLogits *)op->output + row);
}

void cpu_top_k(Device *device, const Op *op) {
    run_rows(device, op, true, top_k_row);
}
