// AVX-512 F, BW, DQ and VL: Skylake servers and later.
#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/all.h"

void kernels_add_avx512(CpuKernels *kernels) {
    add_all_kernels(kernels);
}
