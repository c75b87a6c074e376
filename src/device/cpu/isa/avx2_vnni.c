// The integer matmuls with AVX-VNNI, for processors that have it without AVX-512: Alder Lake and later.
#define HAS_VNNI

#include "device/cpu/isa/avx2.h"

#include "device/cpu/kernels/matmul_int.h"

INLINE Words add_byte_quads(Words sums, Words unsigned_bytes, Words signed_bytes) {
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

void kernels_add_avx2_vnni(CpuKernels *kernels) {
    add_integer_matmuls(kernels);
}
