// The functions that AMD's pseudocode takes for granted, for the generated code alone. None branches, so that a loop
// over lanes becomes vector code.
#pragma once

#include <float.h>
#include <tgmath.h>

#include "base/half.h"
#include "base/sizes.h"
#include "isa.h"

typedef uint32_t u32;
typedef int32_t i32;
typedef uint64_t u64;
typedef int64_t i64;
typedef unsigned __int128 u128;
typedef __int128 i128;

typedef uint8_t Memory8;
typedef uint16_t __attribute__((aligned(1))) Memory16;
typedef uint32_t __attribute__((aligned(1))) Memory32;

// Bits that are shifted past the width are gone, where C leaves that undefined.
#define DEFINE_BIT_FUNCTIONS(Type)                                                   \
    static inline Type shift_left_##Type(Type x, u32 by) {                           \
        return by < 8 * sizeof x ? x << by : 0;                                      \
    }                                                                                \
    static inline Type shift_right_##Type(Type x, u32 by) {                          \
        return by < 8 * sizeof x ? x >> by : x >> (8 * sizeof x - 1) >> 1;           \
    }                                                                                \
    static inline Type insert_bits_##Type(Type x, Type field, u32 first, u32 bits) { \
        const Type ones = shift_left_##Type(1, bits) - 1;                            \
        return (x & ~(ones << first)) | (field & ones) << first;                     \
    }
DEFINE_BIT_FUNCTIONS(u32)
DEFINE_BIT_FUNCTIONS(i32)
DEFINE_BIT_FUNCTIONS(u64)
DEFINE_BIT_FUNCTIONS(i64)
DEFINE_BIT_FUNCTIONS(u128)

static inline u64 reverse_bits(u64 x) {
    u64 reversed = 0;
    for (int bit = 0; bit < 64; bit++)
        reversed |= (x >> bit & 1) << (63 - bit);
    return reversed;
}

static inline i32 signext_from_bit(i32 x, u32 bits) {
    return bits == 0 ? 0 : bits >= 32 ? x : (i32)((u32)x << (32 - bits)) >> (32 - bits);
}

#define f32_bits float_bits
#define f32_from_bits float_from_bits
#define f16_from_bits f16_to_float

static inline u32 f16_bits(float x) {
    return float_to_f16(x);
}

typedef union {
    double value;
    u64 bits;
} Double;

#define f64_bits(x) ((Double){.value = (x)}.bits)
#define f64_from_bits(x) ((Double){.bits = (x)}.value)

// A half stays a float until its bits are taken. Coming from a double it is first rounded to odd, so that the two
// roundings act as one.
static inline float round_to_odd(double x) {
    const float near = (float)x;
    const u32 towards_zero = float_bits(near) - (fabs((double)near) > fabs(x));
    return x != x || (double)near == x ? near : float_from_bits(towards_zero | 1);
}

#define round_f16(x) _Generic((x), double: round_to_odd(x), default: (float)(x))
#define round_f32(x) ((float)(x))
#define round_f64(x) ((double)(x))

static inline double clamped(double x, double least, double most) {
    return x != x ? 0 : x < least ? least : x > most ? most : x;
}

#define saturate_i16(x) ((i32)clamped(x, INT16_MIN, INT16_MAX))
#define saturate_u16(x) ((u32)clamped(x, 0, UINT16_MAX))
#define saturate_i32(x) ((i32)clamped(x, INT32_MIN, INT32_MAX))
#define saturate_u32(x) ((u32)clamped(x, 0, UINT32_MAX))

#define QUIET_BIT 0x400000U
#define isNAN(x) (isnan(x) != 0)
#define isQuietNAN(x) (isNAN(x) & (float_bits(x) & QUIET_BIT) != 0)
#define isSignalNAN(x) (isNAN(x) & (float_bits(x) & QUIET_BIT) == 0)
#define isDenormal(x) ((x) != 0 & fabs(x) < FLT_MIN) // as an f32, whatever the type
#define sign(x) (float_bits(x) >> 31)
#define exponent(x) ((i32)(float_bits(x) >> 23 & 0xff))

static inline float flush_(float x) {
    return isDenormal(x) ? copysignf(0, x) : x;
}

#define cvtToQuietNAN_(x) ((x) + (x))
#define abs_ fabs
#define floor_ floor
#define rint_ rint
#define trunc_ trunc
#define sqrt_ sqrt
#define log2_ log2
#define fma_ fma
#define fract_(x) ((x) - floor(x))

static inline double power_of_two(i32 n) {
    return f64_from_bits((u64)(1023 + MIN(MAX(n, -1000), 1000)) << 52);
}

// The base is always 2.
#define pow_(base, n) _Generic((n), float: exp2f(n), default: power_of_two(n))
#define ldexp_(x, n) ((x) * power_of_two(n))
