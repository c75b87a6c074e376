// Float weights of every width times f32 activations.
#pragma once

#include "device/cpu/kernels/matmul_float.h"

enum { HAS_32_REGISTERS = LANES == 16 };

INLINE Floats add_pair(Floats first, Floats second, const uint8_t *record, int pair, Floats sums) {
    const float *values = (const float *)record + 2 * pair;
    return multiply_add(second, splat(values[1]), multiply_add(first, splat(values[0]), sums));
}

INLINE Floats step_f32(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums) {
    const float *first = (const float *)weights + vector * LANES;
    return add_pair(load(first), load(first + PANEL_ROWS), record, pair, sums);
}

INLINE Floats step_f16(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums) {
    const uint16_t *first = (const uint16_t *)weights + vector * LANES;
    return add_pair(load_f16(first), load_f16(first + PANEL_ROWS), record, pair, sums);
}

INLINE Floats step_bf16(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums) {
    const Words both = load_words(weights + vector * LANES * 4);
    return add_pair((Floats)(both << 16), (Floats)(both & 0xffff0000), record, pair, sums);
}

static void multiply_f32(const Panel *panel) {
    multiply_floats((FloatKernel){step_f32, 4, INPUT_F32, .tall_tiles = HAS_32_REGISTERS}, panel);
}

static void multiply_f16(const Panel *panel) {
    multiply_floats((FloatKernel){step_f16, 2, INPUT_F32, .tall_tiles = HAS_32_REGISTERS}, panel);
}

static void multiply_bf16(const Panel *panel) {
    multiply_floats((FloatKernel){step_bf16, 2, INPUT_F32, .tall_tiles = HAS_32_REGISTERS}, panel);
}

static void copy_floats(const float *values, int count, void *record) {
    float *out = record;
    memcpy(out, values, sizeof *out * count);
    memset(out + count, 0, sizeof *out * (GROUP_COLUMNS - count));
}

static void add_float_matmuls(CpuKernels *kernels) {
    kernels->matmul[LAYOUT_F32] = (Matmul){INPUT_F32, multiply_f32};
    kernels->matmul[LAYOUT_F16] = (Matmul){INPUT_F32, multiply_f16};
    kernels->matmul[LAYOUT_BF16] = (Matmul){INPUT_F32, multiply_bf16};
    kernels->prepare_input[INPUT_F32] = copy_floats;
}
