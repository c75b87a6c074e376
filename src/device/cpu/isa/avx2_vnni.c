// The integer matmuls with AVX-VNNI, for processors that have it without AVX-512: Alder Lake and later.
#define HAS_VNNI

#include "device/cpu/isa/avx2.h"

#include "device/cpu/kernels/matmul_int.h"

INLINE Dot dot_add(Dot dot, Words codes, Words values) {
    dot = (Dot)_mm256_dpbusd_avx_epi32((__m256i)dot, (__m256i)codes, (__m256i)values);
    KEEP_IN_REGISTER(dot); // or the compiler reads the weights out of order, which misleads the prefetcher
    return dot;
}

void kernels_add_avx2_vnni(CpuKernels *kernels) {
    add_integer_matmuls(kernels);
}
