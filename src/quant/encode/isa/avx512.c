#define LANES 16

#include <immintrin.h>

#include "quant/encode/rows.h"

INLINE Floats minimum(Floats a, Floats b) {
    return _mm512_min_ps(a, b);
}

INLINE Floats maximum(Floats a, Floats b) {
    return _mm512_max_ps(a, b);
}

bool encode_rows_avx512(const Encoding *encoding, void *out) {
    return encode_any_type(encoding, out);
}
