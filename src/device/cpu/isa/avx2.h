// The primitives that both AVX2 kernel sets share.
#pragma once

#define LANES 8

#include <immintrin.h>

#include "device/cpu/kernels/vector.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Floats maximum(Floats a, Floats b) {
    return _mm256_max_ps(a, b);
}

INLINE Floats load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE Floats load_int8(const void *bytes) {
    return to_floats((Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes)));
}

INLINE void store_f16(void *halves, Floats values) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE HalfWords dot_byte_pairs(Words unsigned_bytes, Words signed_bytes) {
    return (HalfWords)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

INLINE Ints dot_short_pairs(Words a, Words b) {
    return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}
