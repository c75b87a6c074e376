#define LANES 8

#include <immintrin.h>

#include "quant/encode/rows.h"

INLINE Floats minimum(Floats a, Floats b) {
    return _mm256_min_ps(a, b);
}

INLINE Floats maximum(Floats a, Floats b) {
    return _mm256_max_ps(a, b);
}

bool encode_rows_avx2(const Encoding *encoding, void *out) {
    return encode_any_type(encoding, out);
}
