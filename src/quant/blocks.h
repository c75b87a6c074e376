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
    WEIGHT_Q2_K = 10,
    WEIGHT_Q3_K = 11,
    WEIGHT_Q4_K = 12,
    WEIGHT_Q5_K = 13,
    WEIGHT_Q6_K = 14,
    WEIGHT_IQ2_XXS = 16,
    WEIGHT_IQ2_XS = 17,
    WEIGHT_IQ3_XXS = 18,
    WEIGHT_IQ1_S = 19,
    WEIGHT_IQ4_NL = 20,
    WEIGHT_IQ3_S = 21,
    WEIGHT_IQ2_S = 22,
    WEIGHT_IQ4_XS = 23,
    WEIGHT_IQ1_M = 29,
    WEIGHT_BF16 = 30,
    WEIGHT_MXFP4 = 39,
} WeightType;

enum { WEIGHT_TYPE_LIMIT = 44, MAX_BLOCK_WEIGHTS = 256 };

// What the codes of a type stand for, where they are indices.
typedef struct {
    int8_t values[16];
    float unit;          // a power of two
    uint32_t bf16_scale; // a flag: MXFP4's scales have more range than f16
} Palette;

typedef struct {
    const char *name;
    int block_weights, block_bytes; // 0 for a type that heron knows by name only
    int sub_block_weights;          // that share one of BlockCodes' `subs`; or 0
    const Palette *palette;         // or NULL
} WeightTypeInfo;

// NULL for an id that has no name.
const WeightTypeInfo *weight_type_info(uint32_t id);

// `count` is a multiple of the type's block.
size_t weights_size(WeightType type, size_t count);
void weights_to_floats(WeightType type, const void *weights, size_t count, float *out);

// One quantised block with its bit fields taken apart. With j as the sub-block that holds weight i, that weight is
//   Q4_0, Q5_0, Q8_0   scale * (codes[i] - half the code range)
//   Q4_1, Q5_1         scale * codes[i] + minimum
//   Q4_K, Q5_K         scale * subs[j] * codes[i] - minimum * subs[8 + j]
//   Q6_K               scale * subs[j] * (codes[i] - 32)
//   Q2_K               scale * low nibble of subs[j] * codes[i] - minimum * its high nibble
//   with a palette    scale * unit * values[codes[i]], and * subs[j] if there are sub-blocks
typedef struct {
    uint8_t codes[MAX_BLOCK_WEIGHTS];
    int8_t subs[16];
    uint16_t scale, minimum; // f16, unless the palette says otherwise
} BlockCodes;

void block_unpack(WeightType type, const void *block, BlockCodes *out);
// Its inverse, for the quantised types that heron writes, but for Q8_0.
void block_pack(WeightType type, const BlockCodes *block, void *out);

// Applies the formulas above to give one block's weights.
void block_codes_to_floats(WeightType type, const BlockCodes *block, float *out);
