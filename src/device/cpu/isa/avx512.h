// The primitives that all three AVX-512 kernel sets share.
#pragma once

#define LANES 16

#include <immintrin.h>

#include "device/cpu/kernels/vector.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Floats maximum(Floats a, Floats b) {
    return _mm512_max_ps(a, b);
}

INLINE Floats load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE Floats load_int8(const void *bytes) {
    return to_floats((Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes)));
}

INLINE void store_f16(void *halves, Floats values) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE HalfWords dot_byte_pairs(Words unsigned_bytes, Words signed_bytes) {
    return (HalfWords)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

INLINE Ints dot_short_pairs(Words a, Words b) {
    return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}
