// Weight types and their quantised blocks, as files hold them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The values are GGUF's type ids.
typedef enum {
    WEIGHT_F32 = 0,
    WEIGHT_F16 = 1,
    WEIGHT_Q4_0 = 2,
    WEIGHT_Q4_1 = 3,
    WEIGHT_Q5_0 = 6,
    WEIGHT_Q5_1 = 7,
    WEIGHT_Q8_0 = 8,
    WEIGHT_Q4_K = 12,
    WEIGHT_Q5_K = 13,
    WEIGHT_Q6_K = 14,
    WEIGHT_BF16 = 30,
} WeightType;

enum { WEIGHT_TYPE_LIMIT = 44, MAX_BLOCK_WEIGHTS = 256 };

typedef struct {
    const char *name;
    int block_weights, block_bytes; // 0 for a type that heron knows by name only
} WeightTypeInfo;

// NULL for an id that has no name.
const WeightTypeInfo *weight_type_info(uint32_t id);

// `count` is a multiple of the type's block.
size_t weights_size(WeightType type, size_t count);
void weights_to_floats(WeightType type, const void *weights, size_t count, float *out);

// One quantised block with its bit fields taken apart. With j as the sub-block that holds weight i, that weight is
//   Q4_0, Q5_0, Q8_0   scale * (codes[i] - half the code range)
//   Q4_1, Q5_1         scale * codes[i] + minimum
//   Q4_K, Q5_K         scale * subs[j] * codes[i] - minimum * subs[8 + j]   sub-blocks of 32
//   Q6_K               scale * subs[j] * (codes[i] - 32)                    sub-blocks of 16
typedef struct {
    uint8_t codes[MAX_BLOCK_WEIGHTS];
    int8_t subs[16];
    uint16_t scale, minimum; // f16
} BlockCodes;

void block_unpack(WeightType type, const void *block, BlockCodes *out);
// Its inverse, for every quantised type but Q8_0.
void block_pack(WeightType type, const BlockCodes *block, void *out);

// Applies the formulas above to give one block's weights.
void block_codes_to_floats(WeightType type, const BlockCodes *block, float *out);
