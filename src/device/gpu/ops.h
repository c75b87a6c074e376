// What the files of the GPU device share. Each op turns into a few launches.
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "device/device.h"
#include "device/gpu/queue.h"

// The buffers that ops work in.
typedef enum {
    SCRATCH_STEP,
    SCRATCH_FORMS, // the first of FORM_COUNT
    SCRATCH_PLANS = SCRATCH_FORMS + FORM_COUNT,
    SCRATCH_ROUTING,
    SCRATCH_EXPERT_PRODUCTS,
    SCRATCH_QUERIES,
    SCRATCH_SUMS,
    SCRATCH_SOFTMAX,
    SCRATCH_UNIT_VECTORS,
    SCRATCH_VALUES,
    SCRATCH_GATES,
    SCRATCH_RAW,
    SCRATCH_KEYS,
    SCRATCH_SLICE_SOFTMAX,
    SCRATCH_COUNT,
} Scratch;

enum { MAX_PLANS = 8 }; // that are on the GPU at once; a step that needs more is submitted in pieces

// An AttentionPlan of the current step. Layers with the same query heads for each KV head and the same window share it.
typedef struct {
    int group, window;
    int tasks; // for one KV head
} UploadedPlan;

typedef struct {
    Device device;
    Driver *driver;
    Queue *queue;
    Pool *pool; // packs weights
    struct Allocation *allocations;
    void *scratch[SCRATCH_COUNT];
    const Step *step;
    UploadedPlan plans[MAX_PLANS];
    int plan_count;
    Buffer result; // the host's copy of what `wait` was last asked for
} Gpu;

// A DeviceBuffer is an address on the GPU.
static inline float *floats_of(const DeviceBuffer *buffer) {
    return (float *)buffer;
}

// Zeros for a type that has none.
static inline Palette palette_of(const DeviceMatrix *matrix) {
    const Palette *palette = weight_type_info(matrix->type)->palette;
    return palette ? *palette : (Palette){.unit = 0};
}

static inline Grid grid_of(int x, int y, int z) {
    return (Grid){{(unsigned)x, (unsigned)y, (unsigned)z}};
}

static inline int groups_of(int columns) {
    return DIVIDE_UP(columns, GROUP_COLUMNS);
}

// Memory lives until gpu_release_memory.
DeviceBuffer *gpu_new_buffer(Device *device, size_t bytes, const void *contents, Error *err);
DeviceMatrix *gpu_new_matrix(Device *device, const Tensor *tensor, Error *err);
size_t gpu_matrix_bytes(Device *device, const Tensor *tensor);
size_t gpu_allocated_bytes(size_t bytes);
void gpu_release_memory(Gpu *gpu);

void gpu_embed(Device *device, const Op *op);
void gpu_rotations(Device *device, const Op *op);
void gpu_matmul(Device *device, const Op *op);
void gpu_norm(Device *device, const Op *op);
void gpu_attention(Device *device, const Op *op);
void gpu_experts(Device *device, const Op *op);
void gpu_gdn(Device *device, const Op *op);
void gpu_shift(Device *device, const Op *op);
void gpu_convolve(Device *device, const Op *op);
void gpu_add(Device *device, const Op *op);
void gpu_gather(Device *device, const Op *op);
void gpu_top_k(Device *device, const Op *op);

bool gpu_prepare_attention(Device *device, Op *op, Error *err);
bool gpu_prepare_gdn(Device *device, Op *op, Error *err);

bool gpu_new_outbox(Device *device, size_t bytes, Outbox *out, Error *err);
void gpu_send(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox);
void gpu_receive(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer);
bool gpu_measure(Device *device, DeviceRates *rates, Error *err);

// Each fills in the sizes of its own scratch.
void gpu_matmul_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_experts_scratch(const DeviceLimits *limits, size_t *bytes); // it also enlarges the matmul's
void gpu_attention_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_top_k_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_gdn_scratch(const DeviceLimits *limits, size_t *bytes);
