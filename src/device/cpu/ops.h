// What the files of the CPU device share. Each op cuts its work into tasks for the pool, and each task calls kernels.
#pragma once

#include "base/pool.h"
#include "device/cpu/kernels.h"
#include "device/cpu/memory.h"
#include "device/cpu/pack.h"

typedef struct {
    Device device;
    CpuKernels kernels;
    Pool *pool;
    int threads;
    Memory memory;
    const Step *step;

    uint8_t *shared_scratch; // one op's at a time
    size_t shared_scratch_bytes;
    uint8_t *thread_scratch; // one task's at a time, for each thread
    size_t thread_scratch_bytes;
} Cpu;

// The opaque handles are plain addresses here.
struct DeviceMatrix {
    PackedMatrix packed;
};

static inline float *floats_of(const DeviceBuffer *buffer) {
    return (float *)buffer;
}

static inline void *thread_scratch(const Cpu *cpu, int thread) {
    return cpu->thread_scratch + (size_t)thread * cpu->thread_scratch_bytes;
}

// NULL if the span has no use for it.
static inline float *log_of(Journals journals, const Span *span, int entry_floats) {
    return span->replay || span->drafts
               ? floats_of(journals.entries) + (size_t)span->journal * journals.rows * entry_floats
               : NULL;
}

typedef struct {
    size_t shared, thread;
} ScratchBytes;

void cpu_matmul(Device *device, const MatmulOp *op);
void cpu_experts(Device *device, const ExpertsOp *op);
void cpu_attention(Device *device, const AttentionOp *op);
void cpu_gdn(Device *device, const GdnOp *op);
void cpu_place(Device *device, const PlaceOp *op);
void cpu_shift(Device *device, const ShiftOp *op);
void cpu_convolve(Device *device, const ConvolveOp *op);
bool cpu_new_outbox(Device *device, size_t bytes, Outbox *out, Error *err);
void cpu_send(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox);
void cpu_receive(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer);
void cpu_add(Device *device, const AddOp *op);
bool cpu_measure(Device *device, DeviceRates *rates, Error *err);

ScratchBytes cpu_matmul_scratch(const DeviceLimits *limits);
ScratchBytes cpu_experts_scratch(const ExpertLimits *limits);
ScratchBytes cpu_attention_scratch(const DeviceLimits *limits);
ScratchBytes cpu_gdn_scratch(void);
