// The integer matmuls with VNNI's four-byte dot product: Cascade Lake, Zen 4 and later.
#define HAS_VNNI

#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/matmul_int.h"

INLINE Dot dot_add(Dot dot, Words codes, Words values) {
    dot = (Dot)_mm512_dpbusd_epi32((__m512i)dot, (__m512i)codes, (__m512i)values);
    KEEP_IN_REGISTER(dot); // or the compiler reads the weights out of order, which misleads the prefetcher
    return dot;
}

void kernels_add_avx512_vnni(CpuKernels *kernels) {
    add_integer_matmuls(kernels);
}
