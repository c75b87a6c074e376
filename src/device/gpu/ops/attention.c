// The attention op, and the plans of its work, which a step's layers share where their shapes allow.
#include "device/gpu/ops.h"

enum {
    SPLIT_ROWS = FEW_ROWS, // whose segments the scratch can hold apart, at the full context
    MAX_SPLIT_SPAN = 128,  // rows; with more, a span has waves enough without splitting
};

// A variant is one of these kernels. A wave sums `width` entries of a head, so a wider head has its scores computed
// once for each slice. Only layers with a window pay for the registers that its start takes.
#define DESCRIBE_VARIANT(unused, name, width, value_type, has_window) {KERNEL_##name, width, value_type, has_window},
static const struct {
    Kernel kernel;
    int width;
    KvType value_type;
    bool has_window;
} VARIANTS[] = {ATTEND_VARIANTS(DESCRIBE_VARIANT, )};

// Chooses the widest kernel that divides the head.
bool gpu_prepare_attention(Device *device, Op *op, Error *err) {
    (void)device, (void)err;
    const AttentionOp *attention = &op->attention;
    const int width = ROUND_UP(attention->config.head_dim, HEAD_ALIGNMENT);
    for (size_t i = 0; i < COUNT_OF(VARIANTS); i++)
        if (width % VARIANTS[i].width == 0 && VARIANTS[i].value_type == attention->config.value_type &&
            VARIANTS[i].has_window == (attention->visibility.window != 0))
            op->variant = (int)i;
    return true;
}

static int spare_parts(const DeviceLimits *limits) {
    return SPLIT_ROWS * DIVIDE_UP(limits->context, SEGMENT_KEYS);
}

void gpu_attention_scratch(const DeviceLimits *limits, size_t *bytes) {
    const size_t parts = (size_t)limits->rows + spare_parts(limits);
    const size_t padded_rows = (size_t)limits->rows + MIN(limits->rows, MAX_STEP_SPANS) * TILE_INPUT_ROWS;
    bytes[SCRATCH_PLANS] = sizeof(AttentionPlan) * MAX_PLANS;
    bytes[SCRATCH_QUERIES] = padded_rows * limits->head_entries * sizeof(uint16_t);
    bytes[SCRATCH_SUMS] = parts * limits->head_entries * sizeof(float);
    bytes[SCRATCH_SOFTMAX] = parts * limits->heads * 2 * sizeof(float);
}

// Short spans are split first, since they have the fewest waves otherwise.
static void choose_parts(const Step *step, int window, int spare, AttentionPlan *plan) {
    for (int i = 0; i < step->span_count; i++)
        plan->spans[i].parts = 1;
    for (int longest = 1; longest <= MAX_SPLIT_SPAN; longest *= 2)
        for (int i = 0; i < step->span_count; i++) {
            const Span *span = &step->spans[i];
            const int segments = span_segments((Visibility){.window = window}, span);
            const int more = span->row_count * (segments - plan->spans[i].parts);
            if (span->row_count <= longest && more <= spare) {
                plan->spans[i].parts = segments;
                spare -= more;
            }
        }
}

static AttentionPlan make_plan(const Gpu *gpu, int group, int window) {
    const Step *step = gpu->step;
    AttentionPlan plan = {0};
    choose_parts(step, window, spare_parts(&gpu->device.limits), &plan);
    for (int i = 0; i < step->span_count; i++) {
        const SpanPlan *own = &plan.spans[i];
        const int rows = step->spans[i].row_count, tiles = DIVIDE_UP(rows * group, TILE_INPUT_ROWS);
        plan.spans[i + 1].first_task = own->first_task + tiles * own->parts;
        plan.spans[i + 1].first_tile = own->first_tile + tiles;
        plan.spans[i + 1].first_part = own->first_part + rows * own->parts;
    }
    return plan;
}

// The index of this step's plan for such a layer, which the first of them uploads. No recorded launch reads the plan's
// place yet, so the copy goes ahead of them, and the step stays one graph.
static int find_plan(Gpu *gpu, int group, int window) {
    for (int i = 0; i < gpu->plan_count; i++)
        if (gpu->plans[i].group == group && gpu->plans[i].window == window)
            return i;
    if (gpu->plan_count == MAX_PLANS) {
        queue_submit(gpu->queue);
        gpu->plan_count = 0;
    }
    const AttentionPlan plan = make_plan(gpu, group, window);
    queue_upload_ahead(gpu->queue, (AttentionPlan *)gpu->scratch[SCRATCH_PLANS] + gpu->plan_count, &plan, sizeof plan);
    gpu->plans[gpu->plan_count] = (UploadedPlan){group, window, plan.spans[gpu->step->span_count].first_task};
    return gpu->plan_count++;
}

static AttentionArguments arguments_of(const Gpu *gpu, const AttentionOp *op, int plan) {
    const AttentionConfig *config = &op->config;
    const int columns = config->heads * config->head_dim;
    return (AttentionArguments){
        .step = gpu->scratch[SCRATCH_STEP],
        .plan = (AttentionPlan *)gpu->scratch[SCRATCH_PLANS] + plan,
        .query = floats_of(op->query),
        .key = floats_of(op->key),
        .value = floats_of(op->value),
        .query_norm = floats_of(op->query_norm),
        .key_norm = floats_of(op->key_norm),
        .rotations = op->rope ? floats_of(op->rotations) : NULL,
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
        .rotary_dim = op->rope ? op->rope->rotary_dim : 0,
        .key_type = config->key_type,
        .value_type = config->value_type,
        .epsilon = op->epsilon,
        .scale = op->scale,
        .visibility = op->visibility,
        .gated = config->gated,
        .windowed = op->windowed,
    };
}

void gpu_attention(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const AttentionConfig *config = &op->attention.config;
    const int rows = gpu->step->row_count;
    const int plan = find_plan(gpu, config->heads / config->kv_heads, op->attention.visibility.window);
    const AttentionArguments arguments = arguments_of(gpu, &op->attention, plan);
    int blocks = 1; // a power of two, so that one graph serves many depths
    while (blocks * ATTEND_WAVES < gpu->plans[plan].tasks)
        blocks *= 2;

    queue_launch(gpu->queue, KERNEL_attention_store,
                 grid_of(DIVIDE_UP(config->heads + 2 * config->kv_heads, 4), rows, 1), &arguments);
    if (!op->attention.query)
        return;
    queue_launch(gpu->queue, VARIANTS[op->variant].kernel,
                 grid_of(blocks, config->kv_heads, arguments.width / VARIANTS[op->variant].width), &arguments);
    queue_launch(gpu->queue, KERNEL_attention_merge, grid_of(arguments.prepared.groups, rows, 1), &arguments);
}
