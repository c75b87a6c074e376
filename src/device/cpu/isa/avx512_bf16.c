// BF16 weights times activations rounded to BF16, two columns an instruction: Sapphire Rapids, Zen 4 and later.
#include "device/cpu/isa/avx512.h"

#include "base/half.h"
#include "device/cpu/kernels/matmul_float.h"

INLINE Floats step_bf16_pairs(const uint8_t *weights, int vector, const uint8_t *record, int pair, Floats sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)load_words(weights + vector * LANES * 4),
                            (__m512bh)splat_word(record + 4 * pair));
}

static void multiply_bf16_pairs(const Panel *panel) {
    multiply_floats((FloatKernel){step_bf16_pairs, 2, INPUT_BF16, .tall_tiles = true}, panel);
}

static void round_to_bf16(const float *values, int count, void *record) {
    float padded[GROUP_COLUMNS] = {0};
    memcpy(padded, values, sizeof *values * count);
    for (int i = 0; i < GROUP_COLUMNS; i++)
        ((uint16_t *)record)[i] = float_to_bf16(padded[i]);
}

void kernels_add_avx512_bf16(CpuKernels *kernels) {
    kernels->matmul[LAYOUT_BF16] = (Matmul){INPUT_BF16, multiply_bf16_pairs};
    kernels->prepare_input[INPUT_BF16] = round_to_bf16;
}
