// The attention op, and the plan of its work that all layers of a step share.
#include "device/gpu/ops.h"

enum {
    SPLIT_ROWS = FEW_ROWS, // whose segments the scratch can hold apart, at the full context
    MAX_SPLIT_SPAN = 128,  // rows; with more, a span has waves enough without splitting
};

static int spare_parts(const DeviceLimits *limits) {
    return SPLIT_ROWS * DIVIDE_UP(limits->context, GPU_SEGMENT_KEYS);
}

void gpu_attention_scratch(const DeviceLimits *limits, size_t *bytes) {
    const size_t width = ROUND_UP((size_t)limits->head_dim, HEAD_ALIGNMENT);
    const size_t places = (size_t)(DEFAULT_STEP_ROWS + spare_parts(limits)) * limits->heads;
    bytes[SCRATCH_PLAN] = sizeof(AttentionPlan);
    bytes[SCRATCH_QUERIES] =
        (size_t)(DEFAULT_STEP_ROWS + MAX_STEP_SPANS * TILE_INPUT_ROWS) * limits->heads * width * sizeof(uint16_t);
    bytes[SCRATCH_SUMS] = places * width * sizeof(float);
    bytes[SCRATCH_SOFTMAX] = places * 2 * sizeof(float);
}

// Short spans are split first, since they have the fewest waves otherwise.
static void choose_parts(const Step *step, int spare, AttentionPlan *plan) {
    for (int i = 0; i < step->span_count; i++)
        plan->spans[i].parts = 1;
    for (int longest = 1; longest <= MAX_SPLIT_SPAN; longest *= 2)
        for (int i = 0; i < step->span_count; i++) {
            const Span *span = &step->spans[i];
            const int segments = DIVIDE_UP(span->first_position + span->row_count, GPU_SEGMENT_KEYS);
            const int more = span->row_count * (segments - plan->spans[i].parts);
            if (span->row_count <= longest && more <= spare) {
                plan->spans[i].parts = segments;
                spare -= more;
            }
        }
}

static void upload_plan(Gpu *gpu, int group) {
    const Step *step = gpu->step;
    AttentionPlan plan = {0};
    choose_parts(step, spare_parts(&gpu->limits), &plan);
    for (int i = 0; i < step->span_count; i++) {
        const SpanPlan *own = &plan.spans[i];
        const int rows = step->spans[i].row_count, tiles = DIVIDE_UP(rows * group, TILE_INPUT_ROWS);
        plan.spans[i + 1].first_task = own->first_task + tiles * own->parts;
        plan.spans[i + 1].first_tile = own->first_tile + tiles;
        plan.spans[i + 1].first_part = own->first_part + rows * own->parts;
    }
    gpu->attention_tasks = plan.spans[step->span_count].first_task;
    queue_upload(gpu->queue, gpu->scratch[SCRATCH_PLAN], &plan, sizeof plan);
}

// On the host, whose sines stay accurate at any position.
void gpu_rotations(Device *device, const AttentionConfig *config, DeviceBuffer *output) {
    Gpu *gpu = (Gpu *)device;
    const size_t bytes = sizeof(float) * gpu->step->row_count * config->rotary_dim;
    float *staged = queue_stage(gpu->queue, bytes);
    for (int row = 0; row < gpu->step->row_count; row++)
        attention_rotation(config, gpu->step->rows[row].position, staged + row * config->rotary_dim);
    queue_send(gpu->queue, output, staged, bytes);
    upload_plan(gpu, config->heads / config->kv_heads);
}

// The widest that divides the head. A wider head has its scores computed once for each slice.
static Kernel choose_kernel(const AttentionOp *op, int width, int *slices) {
    static const Kernel CAUSAL[][4] = {
        [KV_F16] = {KERNEL_attend_32_F16, KERNEL_attend_64_F16, KERNEL_attend_128_F16, KERNEL_attend_256_F16},
        [KV_Q8_0] = {KERNEL_attend_32_Q8_0, KERNEL_attend_64_Q8_0, KERNEL_attend_128_Q8_0, KERNEL_attend_256_Q8_0},
    };
    static const Kernel FOR_DRAFTERS[][2] = {
        [KV_F16] = {KERNEL_attend_block_32_F16, KERNEL_attend_block_128_F16},
        [KV_Q8_0] = {KERNEL_attend_block_32_Q8_0, KERNEL_attend_block_128_Q8_0},
    };
    if (op->visibility.window || op->visibility.sees_span) {
        *slices = width / (width % 128 ? 32 : 128);
        return FOR_DRAFTERS[op->config->value_type][width % 128 == 0];
    }
    const int doublings = MIN(3, __builtin_ctz((unsigned)width / 32));
    *slices = width / 32 >> doublings;
    return CAUSAL[op->config->value_type][doublings];
}

void gpu_attention(Device *device, const AttentionOp *op) {
    Gpu *gpu = (Gpu *)device;
    const AttentionConfig *config = op->config;
    const int rows = gpu->step->row_count, columns = config->heads * config->head_dim;
    const AttentionArguments arguments = {
        .step = gpu->scratch[SCRATCH_STEP],
        .plan = gpu->scratch[SCRATCH_PLAN],
        .query = floats_of(op->query),
        .key = floats_of(op->key),
        .value = floats_of(op->value),
        .query_norm = floats_of(op->query_norm),
        .key_norm = floats_of(op->key_norm),
        .rotations = floats_of(op->rotations),
        .pages = (uint8_t *)op->pages,
        .queries = gpu->scratch[SCRATCH_QUERIES],
        .sums = gpu->scratch[SCRATCH_SUMS],
        .softmax = gpu->scratch[SCRATCH_SOFTMAX],
        .output = floats_of(op->output),
        .prepared = {.columns = columns, .groups = groups_of(columns)},
        .heads = config->heads,
        .kv_heads = config->kv_heads,
        .head_dim = config->head_dim,
        .width = ROUND_UP(config->head_dim, HEAD_ALIGNMENT),
        .rotary_dim = config->rotary_dim,
        .key_type = config->key_type,
        .value_type = config->value_type,
        .epsilon = op->epsilon,
        .visibility = op->visibility,
        .gated = config->gated,
    };
    int slices;
    const Kernel attend = choose_kernel(op, arguments.width, &slices);
    int blocks = 1; // a power of two, so that one graph serves many depths
    while (blocks * ATTEND_WAVES < gpu->attention_tasks)
        blocks *= 2;

    queue_launch(gpu->queue, KERNEL_attention_store,
                 grid_of(DIVIDE_UP(config->heads + 2 * config->kv_heads, 4), rows, 1), &arguments);
    if (!op->query)
        return;
    queue_launch(gpu->queue, attend, grid_of(blocks, config->kv_heads, slices), &arguments);
    queue_launch(gpu->queue, KERNEL_attention_merge, grid_of(groups_of(columns), rows, 1), &arguments);
}
