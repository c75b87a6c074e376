// The small ops that only drafters use.
#include "device/gpu/ops.h"

void gpu_shift(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const ShiftOp *shift = &op->shift;
    queue_launch(gpu->queue, KERNEL_shift_rows, grid_of(groups_of(shift->width), gpu->step->span_count, 1),
                 &(ShiftArguments){
                     .step = gpu->scratch[SCRATCH_STEP],
                     .input = floats_of(shift->input),
                     .states = floats_of(shift->states),
                     .journals = floats_of(shift->journals.entries),
                     .output = floats_of(shift->output),
                     .width = shift->width,
                     .journal_rows = shift->journals.rows,
                 });
}

void gpu_convolve(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const ConvolveOp *convolve = &op->convolve;
    queue_launch(gpu->queue, KERNEL_convolve_rows, grid_of(groups_of(convolve->width), gpu->step->row_count, 1),
                 &(ConvolveArguments){
                     .step = gpu->scratch[SCRATCH_STEP],
                     .input = floats_of(convolve->input),
                     .base = floats_of(convolve->base),
                     .weights = floats_of(convolve->weights),
                     .output = floats_of(convolve->output),
                     .width = convolve->width,
                     .taps = convolve->taps,
                     .group = convolve->group,
                     .side = convolve->side,
                     .adds = convolve->adds,
                 });
}
