// What the files of the GPU device share. Each op turns into a few launches.
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "device/device.h"
#include "device/gpu/queue.h"

// Inputs take turns with two sets of forms, since a launch may prepare the next one while it reads its own.
enum { FORM_SETS = 2 };

// One block prepares a whole output only for so few rows. More are quicker side by side, in a launch of their own.
enum { MOST_FUSED_ROWS = 3 };

// The buffers that ops work in.
typedef enum {
    SCRATCH_STEP,
    SCRATCH_FORMS, // the first of [FORM_SETS, FORM_COUNT]
    SCRATCH_PLANS = SCRATCH_FORMS + FORM_SETS * FORM_COUNT,
    SCRATCH_ARRIVALS, // counters, which are 0 between launches
    SCRATCH_ROUTING,
    SCRATCH_BATCHES,
    SCRATCH_EXPERT_HIDDEN,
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

// An AttentionPlan of the current step, which layers of the same shape share.
typedef struct {
    int heads, kv_heads, window, can_share;
} PlanShape;

typedef struct {
    PlanShape shape;
    int tasks[TASK_KINDS]; // for one KV head
} UploadedPlan;

// Rows of floats that a matmul is to read.
typedef struct {
    const float *values;
    int rows, columns;
    const float *norm; // or NULL
    float epsilon;
    bool is_consumed; // nothing else will read the values
} Input;

// A Preparation among the arguments of a launch that is still only recorded. It may be changed until the queue moves
// on.
typedef struct {
    Preparation *slot;
    Input input;
    QueueMark mark;
    bool can_norm;
} Pending;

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
    int form_set;     // that the last input went into
    Pending offer;    // of the last launch, to prepare its own output
    Pending prepared; // the last input, which the next op may want too
    struct {
        RouteArguments *slot;
        QueueMark mark;
    } routing_offer; // of a small matmul, to route once it has given the scores
    Buffer result;   // the host's copy of what `wait` was last asked for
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

static inline int gpu_variant(const Gpu *gpu, Knob knob) {
    return gpu->driver->variants.of[knob];
}

typedef unsigned FormSet; // a bit for each Form

static inline FormSet forms_for(const DeviceMatrix *matrix) {
    return 1U << form_for(layout_of(matrix->type));
}

// Has the input put into its forms: by the launch that made it, if that has offered to; with the last op's input, if
// that is the same and was kept; or else by a launch of its own.
Prepared gpu_prepare_input(Gpu *gpu, Input input, FormSet wanted);
// `slot` is in the launch that was last recorded.
void gpu_offer_to_prepare(Gpu *gpu, Preparation *slot, Input output, bool can_norm);
// Says that the launches since gpu_prepare_input have left its input alone.
void gpu_keep_input(Gpu *gpu);
// Room for an input that the caller has prepared itself.
Prepared gpu_next_forms(Gpu *gpu, FormSet wanted, int columns);

// A product that is simply stored.
GpuProduct gpu_product(const Gpu *gpu, const DeviceMatrix *weights, const Prepared *input, float *output, int outputs);
// Launches the products, of which those that are not there have no outputs. `sources` and `batch_count` are for
// experts. If one launch does it all, gives its copy of `matmul`, whose `next` may then be set.
GpuMatmul *gpu_multiply(Gpu *gpu, GpuMatmul matmul, const int32_t *sources, int batch_count);
// A gated pair that one launch cannot take has a launch for each half: the first stores, and the second multiplies
// that.
bool gpu_can_gate(const GpuProduct *pair);
GpuProduct gpu_half_of_pair(const GpuProduct *pair, int index);
// FewArguments.spread.
int gpu_few_spread(int groups, bool gated, bool has_one_tile);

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

bool gpu_prepare_gdn(Device *device, Op *op, Error *err);

bool gpu_new_outbox(Device *device, size_t bytes, Outbox *out, Error *err);
void gpu_send(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox);
void gpu_receive(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer);
bool gpu_measure(Device *device, DeviceRates *rates, Error *err);

// Each raises the sizes of scratch to what it needs.
void gpu_reserve_forms(Layout layout, int rows, int columns, size_t *bytes);
void gpu_inputs_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_experts_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_attention_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_top_k_scratch(const DeviceLimits *limits, size_t *bytes);
void gpu_gdn_scratch(const DeviceLimits *limits, size_t *bytes);
