// Every kernel, for an instruction set that brings a new vector width.
#pragma once

#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/delta_rule.h"
#include "device/cpu/kernels/matmul_f32.h"
#include "device/cpu/kernels/matmul_int.h"
#include "device/cpu/kernels/rowwise.h"

static void add_all_kernels(CpuKernels *kernels) {
    *kernels = (CpuKernels){
        .panel_rows = PANEL_ROWS,
        .finish_panel = finish_panel,
        .scatter_panel = scatter_panel,
        .attend = attend,
        .merge = merge,
        .delta_rule = delta_rule,
        .normalize = normalize,
        .centre = centre,
        .accumulate = accumulate,
        .rotate = rotate,
        .narrow_to_f16 = narrow_to_f16,
        .narrow_to_q8_0 = narrow_to_q8_0,
        .sigmoid_gate = sigmoid_gate,
        .silu_gate = silu_gate,
        .convolve = convolve,
    };
    add_integer_matmuls(kernels);
    add_float_matmuls(kernels);
}
