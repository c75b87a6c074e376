// The small ops that only drafters use.
#include "device/gpu/ops.h"

void gpu_place(Device *device, const PlaceOp *op) {
    Gpu *gpu = (Gpu *)device;
    queue_launch(gpu->queue, KERNEL_place_rows, grid_of(gpu->step->row_count, 1, 1),
                 &(PlaceArguments){floats_of(op->input), floats_of(op->norm), floats_of(op->output) + op->first_column,
                                   op->width, op->output_width, op->epsilon, op->scale});
}

void gpu_shift(Device *device, const ShiftOp *op) {
    Gpu *gpu = (Gpu *)device;
    queue_launch(gpu->queue, KERNEL_shift_rows, grid_of(groups_of(op->width), gpu->step->span_count, 1),
                 &(ShiftArguments){gpu->scratch[SCRATCH_STEP], floats_of(op->input), floats_of(op->states),
                                   floats_of(op->journals.entries), floats_of(op->output), op->width,
                                   op->journals.rows});
}

void gpu_convolve(Device *device, const ConvolveOp *op) {
    Gpu *gpu = (Gpu *)device;
    queue_launch(gpu->queue, KERNEL_convolve_rows, grid_of(groups_of(op->width), gpu->step->row_count, 1),
                 &(ConvolveArguments){gpu->scratch[SCRATCH_STEP], floats_of(op->input), floats_of(op->base),
                                      floats_of(op->weights), floats_of(op->output), op->width, op->taps, op->group,
                                      op->side, .adds = op->adds});
}
