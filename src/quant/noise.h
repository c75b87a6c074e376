// Seeded random numbers and weights, for checks and benchmarks. Any state is a good seed.
#pragma once

#include "quant/blocks.h"

// SplitMix64.
static inline uint64_t noise_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return bits ^ bits >> 31;
}

// In [0, limit).
static inline int noise_below(uint64_t *state, int limit) {
    return (int)((noise_bits(state) >> 32) * (uint64_t)limit >> 32);
}

// In [-1, 1).
static inline float noise_float(uint64_t *state) {
    return (float)(noise_bits(state) >> 40) * 0x1p-23f - 1;
}

void noise_bytes(uint64_t *state, size_t count, void *out);

// Any bytes are a valid block once these fields are sane. A float's "block" becomes `scale`, and `minimum` goes only to
// the types that have one.
void noise_set_scales(WeightType type, float scale, float minimum, uint8_t *block);

// A row of 16-bit or quantised weights with a length near 1, so that a matrix of them keeps its input's size. The type
// is one that heron writes.
void noise_row(WeightType type, uint64_t seed, int columns, uint8_t *out);
