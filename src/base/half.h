// The two 16-bit float formats, held as their bits. Narrowing rounds to the nearest, ties to even.
#pragma once

#include <stdint.h>

#define F16_MAX 65504.0f
#define BF16_MAX 0x1.fep127f

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline uint16_t float_to_bf16(float value) {
    const uint32_t bits = float_bits(value);
    return (uint16_t)(value != value ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

static inline float f16_to_float(uint16_t bits) {
    // Multiplying moves the exponent to float's bias, and normalises subnormals.
    const float magnitude = float_from_bits((uint32_t)(bits & 0x7fff) << 13) * 0x1p112f;
    const uint32_t infinite = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return float_from_bits(float_bits(magnitude) | infinite | (uint32_t)(bits & 0x8000) << 16);
}

static inline uint16_t float_to_f16(float value) {
    const uint32_t sign = (float_bits(value) >> 16) & 0x8000, magnitude = float_bits(value) & 0x7fffffff;
    if (magnitude >= float_bits(0x1p16f))
        return (uint16_t)(sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (magnitude < float_bits(0x1p-14f)) // adding a half leaves the rounded subnormal in the lowest bits
        return (uint16_t)(sign | (float_bits(float_from_bits(magnitude) + 0.5f) - float_bits(0.5f)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13);
}
