// The small ops, which take a row at a time.
#include "device/gpu/ops.h"

void gpu_embed(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const EmbedOp *embed = &op->embed;
    const EmbedArguments arguments = {
        .step = gpu->scratch[SCRATCH_STEP],
        .weights = embed->matrix->panels,
        .bias = floats_of(embed->bias),
        .output = floats_of(embed->output),
        .columns = embed->matrix->columns,
        .groups = groups_of(embed->matrix->columns),
        .layout = layout_of(embed->matrix->type),
        .by_position = embed->by_position,
        .adds = embed->adds,
        .scale = embed->scale != 0 ? embed->scale : 1,
        .palette = palette_of(embed->matrix),
    };
    queue_launch(gpu->queue, KERNEL_embed_tokens, grid_of(arguments.groups, gpu->step->row_count, 1), &arguments);
}

// The host computes them, since its sines stay accurate at any position.
void gpu_rotations(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const int floats = rotation_floats(op->rotations.rope), run = MAX_STAGED_BYTES / (int)sizeof(float) / floats;
    for (int first = 0; first < gpu->step->row_count; first += run) {
        const int rows = MIN(run, gpu->step->row_count - first);
        const size_t bytes = sizeof(float) * rows * floats;
        float *staged = queue_stage(gpu->queue, bytes);
        for (int row = 0; row < rows; row++)
            rope_rotation(op->rotations.rope, gpu->step->rows[first + row].position, staged + row * floats);
        queue_send(gpu->queue, floats_of(op->rotations.output) + first * floats, staged, bytes);
    }
}

void gpu_norm(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const NormOp *norm = &op->norm;
    queue_launch(gpu->queue, KERNEL_norm_rows, grid_of(op_rows(gpu->step, norm->output_rows_only), 1, 1),
                 &(NormArguments){
                     .input = floats_of(norm->input),
                     .weights = floats_of(norm->weights),
                     .bias = floats_of(norm->bias),
                     .output = floats_of(norm->output) + norm->first_column,
                     .width = norm->width,
                     .output_width = norm_output_width(norm),
                     .centres = norm->centres,
                     .adds = norm->adds,
                     .epsilon = norm->epsilon,
                     .scale = norm->scale != 0 ? norm->scale : 1,
                 });
}

void gpu_add(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    AddArguments arguments = {.output = floats_of(op->add.output), .count = op->add.count, .width = op->add.width};
    for (int i = 0; i < op->add.count; i++)
        arguments.inputs[i] = floats_of(op->add.inputs[i]);
    queue_launch(gpu->queue, KERNEL_add_rows, grid_of(groups_of(op->add.width), gpu->step->row_count, 1), &arguments);
}

void gpu_gather(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const GatherOp *gather = &op->gather;
    queue_launch(gpu->queue, KERNEL_gather_outputs, grid_of(groups_of(gather->width), gpu->step->output_count, 1),
                 &(GatherArguments){gpu->scratch[SCRATCH_STEP], floats_of(gather->input), floats_of(gather->output),
                                    .width = gather->width});
}

void gpu_top_k_scratch(const DeviceLimits *limits, size_t *bytes) {
    const size_t slices = (size_t)limits->output_rows * DIVIDE_UP(limits->vocabulary, TOP_K_SLICE);
    bytes[SCRATCH_KEYS] = slices * MAX_CANDIDATES * sizeof(uint64_t);
    bytes[SCRATCH_SLICE_SOFTMAX] = slices * 2 * sizeof(float);
}

void gpu_top_k(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const TopKArguments arguments = {
        .logits = floats_of(op->top_k.logits),
        .keys = gpu->scratch[SCRATCH_KEYS],
        .softmax = gpu->scratch[SCRATCH_SLICE_SOFTMAX],
        .output = (TopLogits *)op->top_k.output,
        .width = op->top_k.width,
        .count = op->top_k.count,
        .wanted = op->top_k.wanted,
        .slices = DIVIDE_UP(op->top_k.count, TOP_K_SLICE),
    };
    queue_launch(gpu->queue, KERNEL_top_k_slices, grid_of(arguments.slices, gpu->step->output_count, 1), &arguments);
    queue_launch(gpu->queue, KERNEL_top_k_merge, grid_of(gpu->step->output_count, 1, 1), &arguments);
}
