// Stands in for the compiler's header, giving the intrinsics that heron uses on any processor.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "base/half.h"

// Older SIMDe gives this alias the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It knows this instruction only by its AVX-512 name.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

// It also lacks the 512-bit conversions, and its narrowing does not round as the instruction does.
#undef _mm256_cvtps_ph
#undef _mm512_cvtps_ph
#undef _mm512_cvtph_ps
#undef _mm512_cvtepi8_epi32
#define _mm256_cvtps_ph(values, rounding) emulated_narrow_256(values)
#define _mm512_cvtps_ph(values, rounding) emulated_narrow_512(values)
#define _mm512_cvtph_ps emulated_widen_512
#define _mm512_cvtepi8_epi32 emulated_widen_bytes_512

static inline simde__m128i emulated_narrow_256(simde__m256 values) {
    uint16_t halves[8];
    for (int i = 0; i < 8; i++)
        halves[i] = float_to_f16(values[i]);
    return simde_mm_loadu_si128(halves);
}

static inline simde__m256i emulated_narrow_512(simde__m512 values) {
    uint16_t halves[16];
    for (int i = 0; i < 16; i++)
        halves[i] = float_to_f16(values[i]);
    return simde_mm256_loadu_si256(halves);
}

static inline simde__m512 emulated_widen_512(simde__m256i bits) {
    uint16_t halves[16];
    float values[16];
    simde_mm256_storeu_si256(halves, bits);
    for (int i = 0; i < 16; i++)
        values[i] = f16_to_float(halves[i]);
    return simde_mm512_loadu_ps(values);
}

static inline simde__m512i emulated_widen_bytes_512(simde__m128i bits) {
    int8_t bytes[16];
    int32_t values[16];
    simde_mm_storeu_si128(bytes, bits);
    for (int i = 0; i < 16; i++)
        values[i] = (int32_t)bytes[i];
    return simde_mm512_loadu_si512(values);
}
