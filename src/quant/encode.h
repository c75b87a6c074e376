// Floats to weights. The bytes are the same on every processor, however the rows are divided among calls.
#pragma once

#include "quant/blocks.h"

// heron reads the other types, and can only copy them.
static inline bool can_encode(WeightType type) {
    const WeightTypeInfo *info = weight_type_info(type);
    return info && info->block_weights && !info->palette && type != WEIGHT_Q2_K;
}

typedef struct {
    WeightType type;
    const float *values; // [rows, columns]
    int rows, columns;   // a row is a whole number of blocks
    // [columns], from 0 to 1: how much an error in each column matters. NULL if all matter alike.
    const float *importance;
} Encoding;

// False, with nothing written, if a value is not finite, or is beyond F16's range in a type that is built on F16.
bool encode_rows(const Encoding *encoding, void *out);

// The same in each instruction set. encode_rows calls the best that the processor has.
bool encode_rows_portable(const Encoding *encoding, void *out);
bool encode_rows_avx2(const Encoding *encoding, void *out);
bool encode_rows_avx512(const Encoding *encoding, void *out);
