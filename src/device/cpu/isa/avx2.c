// AVX2 with FMA and F16C: Haswell, Zen and later.
#include "device/cpu/isa/avx2.h"

#include "device/cpu/kernels/all.h"

void kernels_add_avx2(CpuKernels *kernels) {
    add_all_kernels(kernels);
}
