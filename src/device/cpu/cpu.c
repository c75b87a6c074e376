// The CPU device's life, its memory, and its small ops.
#include "device/cpu/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "device/cpu/ops.h"

enum { SLICE_BYTES = 128 << 10 }; // read and repacked at a time, while it is in the second-level cache

static DeviceBuffer *new_buffer(Device *device, size_t bytes, const void *contents, Error *err) {
    void *buffer = memory_allocate(&((Cpu *)device)->memory, bytes, err);
    if (buffer && contents)
        memcpy(buffer, contents, bytes);
    return buffer;
}

typedef struct {
    const Tensor *tensor;
    const PackedMatrix *matrix;
    int slice_rows;
    atomic_bool failed;
    Error *err; // the first failure's
} Repacking;

static void repack_slice(void *context, int index, int thread) {
    (void)thread;
    Repacking *job = context;
    const int first = index * job->slice_rows, count = MIN(job->slice_rows, job->tensor->rows - first);
    const size_t row_bytes = weights_size(job->tensor->type, (size_t)job->tensor->columns);
    uint8_t *blocks = malloc(row_bytes * count);
    Error err;
    if (blocks ? tensor_read_rows(job->tensor, first, count, blocks, &err) : FAIL_MEMORY(&err)) {
        for (int row = 0; row < count; row += job->matrix->panel_rows)
            pack_panel(job->matrix, first + row, blocks + row * row_bytes);
    } else if (!atomic_exchange(&job->failed, true)) {
        *job->err = err;
    }
    free(blocks);
}

static size_t matrix_bytes(Device *device, const Tensor *tensor) {
    const int panel_rows = ((Cpu *)device)->kernels.panel_rows;
    return DIVIDE_UP(tensor->rows, panel_rows) *
           packed_matrix_describe(tensor->type, tensor->rows, tensor->columns, panel_rows).panel_bytes;
}

static DeviceMatrix *new_matrix(Device *device, const Tensor *tensor, Error *err) {
    Cpu *cpu = (Cpu *)device;
    DeviceMatrix *matrix = memory_allocate(&cpu->memory, sizeof *matrix, err);
    if (!matrix)
        return NULL;
    const int panel_rows = cpu->kernels.panel_rows;
    PackedMatrix *packed = &matrix->packed;
    *packed = packed_matrix_describe(tensor->type, tensor->rows, tensor->columns, panel_rows);
    packed->panels = memory_allocate_weights(&cpu->memory, matrix_bytes(device, tensor), err);
    if (!packed->panels)
        return NULL;
    Repacking job = {tensor, packed, panel_rows * (int)DIVIDE_UP(SLICE_BYTES, packed->panel_bytes), false, err};
    pool_run(cpu->pool, DIVIDE_UP(tensor->rows, job.slice_rows), repack_slice, &job);
    return job.failed ? NULL : matrix;
}

static ScratchBytes scratch_for(const DeviceLimits *limits) {
    const ScratchBytes needs[] = {cpu_matmul_scratch(limits), cpu_experts_scratch(&limits->experts),
                                  cpu_attention_scratch(limits), cpu_gdn_scratch()};
    ScratchBytes most = {0};
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        most.shared = MAX(most.shared, needs[i].shared);
        most.thread = MAX(most.thread, ROUND_UP(needs[i].thread, 4096));
    }
    return most;
}

static size_t scratch_bytes(Device *device, const DeviceLimits *limits) {
    const ScratchBytes bytes = scratch_for(limits);
    return bytes.shared + bytes.thread * ((Cpu *)device)->threads;
}

static bool reserve(Device *device, const DeviceLimits *limits, Error *err) {
    Cpu *cpu = (Cpu *)device;
    const ScratchBytes bytes = scratch_for(limits);
    cpu->shared_scratch_bytes = bytes.shared;
    cpu->thread_scratch_bytes = bytes.thread;
    cpu->shared_scratch = memory_allocate(&cpu->memory, cpu->shared_scratch_bytes, err);
    cpu->thread_scratch = memory_allocate(&cpu->memory, cpu->thread_scratch_bytes * cpu->threads, err);
    return cpu->shared_scratch && cpu->thread_scratch;
}

static void close_device(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_free(cpu->pool);
    memory_release(&cpu->memory);
    free(cpu);
}

static bool read_buffer(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes) {
    (void)device;
    memcpy(out, (const char *)buffer + offset, bytes);
    return true;
}

static void write_buffer(Device *device, DeviceBuffer *buffer, size_t offset, const void *in, size_t bytes) {
    (void)device;
    memcpy((char *)buffer + offset, in, bytes);
}

static void copy_within(Device *device, DeviceBuffer *buffer, size_t from, size_t to, size_t bytes) {
    read_buffer(device, buffer, from, (char *)buffer + to, bytes);
}

static void begin(Device *device, const Step *step) {
    ((Cpu *)device)->step = step;
}

// An op that fills each row of its output from that row's token or position.
typedef struct {
    const Step *step;
    const void *source;
    float *output;
} RowFill;

static void embed_row(void *context, int row, int thread) {
    (void)thread;
    const RowFill *job = context;
    const PackedMatrix *matrix = job->source;
    unpack_row(matrix, job->step->rows[row].token, job->output + (size_t)row * matrix->columns);
}

static void embed(Device *device, const DeviceMatrix *embedding, DeviceBuffer *output) {
    const Cpu *cpu = (Cpu *)device;
    pool_run(cpu->pool, cpu->step->row_count, embed_row, &(RowFill){cpu->step, &embedding->packed, floats_of(output)});
}

static void rotation_row(void *context, int row, int thread) {
    (void)thread;
    const RowFill *job = context;
    const AttentionConfig *config = job->source;
    attention_rotation(config, job->step->rows[row].position, job->output + (size_t)row * config->rotary_dim);
}

static void rotations(Device *device, const AttentionConfig *config, DeviceBuffer *output) {
    const Cpu *cpu = (Cpu *)device;
    pool_run(cpu->pool, cpu->step->row_count, rotation_row, &(RowFill){cpu->step, config, floats_of(output)});
}

static void gather_outputs(Device *device, const DeviceBuffer *input, int width, DeviceBuffer *output) {
    const Step *step = ((Cpu *)device)->step;
    for (int i = 0; i < step->output_count; i++)
        memcpy(floats_of(output) + (size_t)i * width, floats_of(input) + (size_t)step->output_rows[i] * width,
               sizeof(float) * width);
}

static void select_row(void *context, int output_row, int thread) {
    (void)thread;
    const TopKOp *op = context;
    top_logits_make(floats_of(op->logits) + (size_t)output_row * op->width, op->count, op->wanted, op->with_totals,
                    (TopLogits *)op->output + output_row);
}

static void select_best(Device *device, const TopKOp *op) {
    const Cpu *cpu = (Cpu *)device;
    pool_run(cpu->pool, cpu->step->output_count, select_row, (void *)op);
}

static void submit(Device *device) {
    (void)device;
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    (void)bytes, (void)err;
    return result ? (const void *)result : device;
}

Device *cpu_open(const CpuKernels *kernels, int threads, Error *err) {
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_out_of_memory(err);
        return NULL;
    }
    cpu->device = (Device){
        .new_buffer = new_buffer,
        .new_matrix = new_matrix,
        .new_outbox = cpu_new_outbox,
        .reserve = reserve,
        .close = close_device,
        .matrix_bytes = matrix_bytes,
        .scratch_bytes = scratch_bytes,
        .copy = copy_within,
        .read = read_buffer,
        .write = write_buffer,
        .begin = begin,
        .embed = embed,
        .rotations = rotations,
        .matmul = cpu_matmul,
        .experts = cpu_experts,
        .attention = cpu_attention,
        .gdn = cpu_gdn,
        .place = cpu_place,
        .shift = cpu_shift,
        .convolve = cpu_convolve,
        .add = cpu_add,
        .send = cpu_send,
        .receive = cpu_receive,
        .gather_outputs = gather_outputs,
        .top_k = select_best,
        .submit = submit,
        .wait = wait_for,
        .measure = cpu_measure,
    };
    cpu->kernels = *kernels;
    cpu->threads = threads;
    cpu->pool = pool_new(threads, err);
    if (!cpu->pool) {
        free(cpu);
        return NULL;
    }
    return &cpu->device;
}
