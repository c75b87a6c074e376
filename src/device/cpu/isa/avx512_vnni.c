// The integer matmuls with VNNI's four-byte dot product: Cascade Lake, Zen 4 and later.
#define HAS_VNNI

#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/matmul_int.h"

INLINE Words add_byte_quads(Words sums, Words unsigned_bytes, Words signed_bytes) {
    return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

void kernels_add_avx512_vnni(CpuKernels *kernels) {
    add_integer_matmuls(kernels);
}
