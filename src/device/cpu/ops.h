// What the files of the CPU device share. Each op cuts its work into tasks for the pool, and each task calls kernels.
#pragma once

#include "device/cpu/cpu.h"
#include "device/cpu/memory.h"
#include "device/cpu/pack.h"

typedef struct {
    Device device;
    CpuKernels kernels;
    Pool *pool;
    int threads; // of the pool
    Memory memory;
    const Step *step;

    uint8_t *shared_scratch; // one op's at a time
    size_t shared_scratch_bytes;
    uint8_t *thread_scratch; // one task's at a time, for each thread
    size_t thread_scratch_bytes;
} Cpu;

// A DeviceBuffer is a plain address on the CPU.
static inline float *floats_of(const DeviceBuffer *buffer) {
    return (float *)buffer;
}

static inline float *row_of(const DeviceBuffer *buffer, int row, int width) {
    return floats_of(buffer) + (size_t)row * width;
}

static inline PackedMatrix packed_of(const Cpu *cpu, const DeviceMatrix *matrix) {
    PackedMatrix packed = packed_matrix_describe(matrix->type, matrix->rows, matrix->columns, cpu->kernels.panel_rows);
    packed.panels = (uint8_t *)matrix->panels;
    return packed;
}

static inline void *thread_scratch(const Cpu *cpu, int thread) {
    return cpu->thread_scratch + (size_t)thread * cpu->thread_scratch_bytes;
}

// A span's journal in one layer; NULL if the span neither has drafts nor replays any.
static inline float *journal_of(Journals journals, const Span *span, int entry_floats) {
    return span->replay || span->drafts ? row_of(journals.entries, span->journal * journals.rows, entry_floats) : NULL;
}

void cpu_embed(Device *device, const Op *op);
void cpu_rotations(Device *device, const Op *op);
void cpu_matmul(Device *device, const Op *op);
void cpu_norm(Device *device, const Op *op);
void cpu_attention(Device *device, const Op *op);
void cpu_experts(Device *device, const Op *op);
void cpu_gdn(Device *device, const Op *op);
void cpu_shift(Device *device, const Op *op);
void cpu_convolve(Device *device, const Op *op);
void cpu_add(Device *device, const Op *op);
void cpu_gather(Device *device, const Op *op);
void cpu_top_k(Device *device, const Op *op);

bool cpu_prepare_gdn(Device *device, Op *op, Error *err);

bool cpu_measure(Device *device, DeviceRates *rates, Error *err);

typedef struct {
    size_t shared, thread;
} ScratchBytes;

ScratchBytes cpu_rowwise_scratch(const DeviceLimits *limits);
ScratchBytes cpu_matmul_scratch(const DeviceLimits *limits);
ScratchBytes cpu_experts_scratch(const DeviceLimits *limits);
ScratchBytes cpu_attention_scratch(const DeviceLimits *limits);
ScratchBytes cpu_gdn_scratch(void);
