// The CPU device's life, its memory, and its table of ops.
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
    *matrix = (DeviceMatrix){tensor->type, tensor->rows, tensor->columns,
                             memory_allocate_weights(&cpu->memory, matrix_bytes(device, tensor), err)};
    if (!matrix->panels)
        return NULL;
    const PackedMatrix packed = packed_of(cpu, matrix);
    Repacking job = {tensor, &packed, panel_rows * (int)DIVIDE_UP(SLICE_BYTES, packed.panel_bytes), false, err};
    pool_run(cpu->pool, DIVIDE_UP(tensor->rows, job.slice_rows), repack_slice, &job);
    return job.failed ? NULL : matrix;
}

static bool new_outbox(Device *device, size_t bytes, Outbox *out, Error *err) {
    *out = (Outbox){.memory = new_buffer(device, bytes, NULL, err)};
    return out->memory;
}

// Ops take turns with the scratch, so it is the largest that any needs.
static ScratchBytes scratch_for(const DeviceLimits *limits) {
    const ScratchBytes needs[] = {cpu_rowwise_scratch(limits), cpu_matmul_scratch(limits), cpu_experts_scratch(limits),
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
    device->limits = *limits;
    cpu->shared_scratch_bytes = bytes.shared;
    cpu->thread_scratch_bytes = bytes.thread;
    cpu->shared_scratch = memory_allocate(&cpu->memory, cpu->shared_scratch_bytes, err);
    cpu->thread_scratch = memory_allocate(&cpu->memory, cpu->thread_scratch_bytes * cpu->threads, err);
    return cpu->shared_scratch && cpu->thread_scratch;
}

static void close_device(Device *device) {
    Cpu *cpu = (Cpu *)device;
    memory_release(&cpu->memory);
    free(cpu);
}

static bool read_buffer(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes) {
    (void)device;
    memcpy(out, (const char *)buffer + offset, bytes);
    return true;
}

static void read_at_wait(Device *device, const DeviceBuffer *buffer, void *out, size_t bytes) {
    read_buffer(device, buffer, 0, out, bytes);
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

static void send_rows(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox) {
    read_buffer(device, buffer, 0, outbox->memory, bytes);
}

static void receive_rows(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer) {
    write_buffer(device, buffer, 0, outbox->memory, bytes);
}

static void submit(Device *device) {
    (void)device;
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    (void)bytes, (void)err;
    return result ? (const void *)result : device;
}

static const OpImpl OPS[OP_KINDS] = {
    [OP_EMBED] = {.run = cpu_embed},
    [OP_ROTATIONS] = {.run = cpu_rotations},
    [OP_MATMUL] = {.run = cpu_matmul},
    [OP_NORM] = {.run = cpu_norm},
    [OP_ATTENTION] = {.run = cpu_attention},
    [OP_EXPERTS] = {.run = cpu_experts},
    [OP_GDN] = {.run = cpu_gdn, .prepare = cpu_prepare_gdn},
    [OP_SHIFT] = {.run = cpu_shift},
    [OP_CONVOLVE] = {.run = cpu_convolve},
    [OP_ADD] = {.run = cpu_add},
    [OP_GATHER] = {.run = cpu_gather},
    [OP_TOP_K] = {.run = cpu_top_k},
};

Device *cpu_open(const CpuKernels *kernels, Pool *pool, Error *err) {
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_out_of_memory(err);
        return NULL;
    }
    cpu->device = (Device){
        .ops = OPS,
        .new_buffer = new_buffer,
        .new_matrix = new_matrix,
        .new_outbox = new_outbox,
        .reserve = reserve,
        .close = close_device,
        .matrix_bytes = matrix_bytes,
        .scratch_bytes = scratch_bytes,
        .copy = copy_within,
        .read = read_buffer,
        .read_at_wait = read_at_wait,
        .write = write_buffer,
        .begin = begin,
        .send = send_rows,
        .receive = receive_rows,
        .submit = submit,
        .wait = wait_for,
        .measure = cpu_measure,
    };
    cpu->kernels = *kernels;
    cpu->pool = pool;
    cpu->threads = pool_size(pool);
    return &cpu->device;
}
