// The attention op, and the plans of its work, which a step's layers share where their shapes allow.
#include <string.h>

#include "device/gpu/ops.h"

enum {
    SPLIT_ROWS = 64,        // whose segments the scratch can hold apart, at the full context
    FULL_WAVES = 512,       // with which a span fills a card, and is not split
    LEAST_SHARED_TILES = 4, // with fewer, most of a sharing block's waves would only stage
    GRAPHED_TASKS = 256,    // up to which grids are rounded to a power of two, so that one graph serves many depths
};

#define LIST_SHARING(unused, width) {KERNEL_attend_sharing_##width, width},
static const struct {
    Kernel kernel;
    int width;
} SHARING_KERNELS[] = {SHARING_WIDTHS(LIST_SHARING, )};

// KERNEL_COUNT for a width that has none.
static Kernel sharing_kernel(int width) {
    for (size_t i = 0; i < COUNT_OF(SHARING_KERNELS); i++)
        if (SHARING_KERNELS[i].width == width)
            return SHARING_KERNELS[i].kernel;
    return KERNEL_COUNT;
}

static int spare_parts(const DeviceLimits *limits) {
    return MIN(SPLIT_ROWS, limits->rows) * segment_of((Visibility){0}, limits->context - 1);
}

void gpu_attention_scratch(const DeviceLimits *limits, size_t *bytes) {
    const size_t parts = (size_t)limits->rows + spare_parts(limits);
    const size_t padded_rows = (size_t)limits->rows + MIN(limits->rows, MAX_STEP_SPANS) * TILE_INPUT_ROWS;
    bytes[SCRATCH_PLANS] = sizeof(AttentionPlan) * MAX_PLANS;
    bytes[SCRATCH_QUERIES] = padded_rows * limits->head_entries * sizeof(uint16_t);
    bytes[SCRATCH_SUMS] = parts * limits->head_entries * sizeof(float);
    bytes[SCRATCH_SOFTMAX] = parts * limits->heads * 2 * sizeof(float);
}

static int tiles_of(const Span *span, PlanShape shape) {
    return DIVIDE_UP(span->row_count * (shape.heads / shape.kv_heads), TILE_INPUT_ROWS);
}

// Short spans are split first, since they have the fewest waves otherwise.
static void choose_parts(const Step *step, PlanShape shape, int spare, AttentionPlan *plan) {
    const Visibility visibility = {.window = shape.window};
    for (int i = 0; i < step->span_count; i++)
        plan->spans[i].parts = 1;
    for (int longest = 1; longest < 2 * step->row_count; longest *= 2)
        for (int i = 0; i < step->span_count; i++) {
            const Span *span = &step->spans[i];
            const int segments = segment_of(visibility, span->first_position + span->row_count - 1) + 1 -
                                 first_segment_of(visibility, span->first_position);
            const int more = span->row_count * (segments - plan->spans[i].parts);
            if (span->row_count <= longest && more <= spare && tiles_of(span, shape) * shape.kv_heads < FULL_WAVES) {
                plan->spans[i].parts = segments;
                spare -= more;
            }
        }
}

static AttentionPlan make_plan(const Gpu *gpu, PlanShape shape) {
    const Step *step = gpu->step;
    const int least_waves = shape.can_share ? gpu_variant(gpu, KNOB_SHARED_KV) : 0;
    AttentionPlan plan = {0};
    choose_parts(step, shape, spare_parts(&gpu->device.limits), &plan);
    for (int i = 0; i < MAX_STEP_SPANS; i++) {
        const Span *span = i < step->span_count ? &step->spans[i] : &(Span){0};
        const SpanPlan *own = &plan.spans[i];
        const int tiles = tiles_of(span, shape);
        const bool shares =
            least_waves && tiles >= LEAST_SHARED_TILES && tiles * own->parts * shape.kv_heads >= least_waves;
        plan.spans[i + 1] = (SpanPlan){
            .first_task = {own->first_task[TASKS_OF_A_TILE] + (shares ? 0 : tiles * own->parts),
                           own->first_task[TASKS_THAT_SHARE] +
                               (shares ? DIVIDE_UP(tiles, BLOCK_WAVES) * own->parts : 0)},
            .first_tile = own->first_tile + tiles,
            .first_part = own->first_part + span->row_count * own->parts,
            .parts = plan.spans[i + 1].parts,
        };
    }
    return plan;
}

// The index of this step's plan for such a layer, which the first of them uploads. No recorded launch reads the plan's
// place yet, so the copy goes ahead of them, and the step stays one graph.
static int find_plan(Gpu *gpu, PlanShape shape) {
    for (int i = 0; i < gpu->plan_count; i++)
        if (memcmp(&gpu->plans[i].shape, &shape, sizeof shape) == 0)
            return i;
    if (gpu->plan_count == MAX_PLANS) {
        queue_submit(gpu->queue);
        gpu->plan_count = 0;
    }
    const AttentionPlan plan = make_plan(gpu, shape);
    queue_upload_ahead(gpu->queue, (AttentionPlan *)gpu->scratch[SCRATCH_PLANS] + gpu->plan_count, &plan, sizeof plan);
    const int32_t *tasks = plan.spans[MAX_STEP_SPANS].first_task;
    gpu->plans[gpu->plan_count] = (UploadedPlan){shape, {tasks[TASKS_OF_A_TILE], tasks[TASKS_THAT_SHARE]}};
    return gpu->plan_count++;
}

static AttentionArguments arguments_of(const Gpu *gpu, const AttentionOp *op, int plan) {
    const AttentionConfig *config = &op->config;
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

// The blocks past the last task end at once. A prompt's step gains nothing from a graph, and gets none of those.
static int blocks_for(int tasks, int rows) {
    if (rows > SPLIT_ROWS)
        return tasks;
    int blocks = MIN(tasks, 1);
    while (blocks < MIN(tasks, GRAPHED_TASKS))
        blocks *= 2;
    return MAX(blocks, ROUND_UP(tasks, MAX(1, blocks / 8)));
}

void gpu_attention(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const AttentionConfig *config = &op->attention.config;
    const int rows = gpu->step->row_count, width = ROUND_UP(config->head_dim, HEAD_ALIGNMENT);
    const Kernel sharing = sharing_kernel(width);
    const int plan = find_plan(
        gpu, (PlanShape){config->heads, config->kv_heads, op->attention.visibility.window, sharing != KERNEL_COUNT});
    const AttentionArguments arguments = arguments_of(gpu, &op->attention, plan);
    const int *tasks = gpu->plans[plan].tasks;

    queue_launch(gpu->queue, KERNEL_attention_store,
                 grid_of(DIVIDE_UP(config->heads + 2 * config->kv_heads, 4), rows, 1), &arguments);
    if (!op->attention.query)
        return;
    queue_launch(gpu->queue, sharing, grid_of(blocks_for(tasks[TASKS_THAT_SHARE], rows), config->kv_heads, 1),
                 &arguments);
    queue_launch(gpu->queue, KERNEL_attend_tile,
                 grid_of(blocks_for(tasks[TASKS_OF_A_TILE], rows), config->kv_heads, groups_of(width)), &arguments);
    AttentionArguments *merge =
        queue_launch(gpu->queue, KERNEL_attention_merge,
                     grid_of(DIVIDE_UP(groups_of(config->heads * width), 4), rows, 1), &arguments);
    if (merge && width == config->head_dim)
        gpu_offer_to_prepare(gpu, &merge->next, (Input){arguments.output, rows, .columns = config->heads * width},
                             false);
}
