// Rotary position embedding: from a model's base and scaling to one frequency for each pair of a head's entries.
#pragma once

#include "base/buffer.h"
#include "format/tensor_table.h"
#include "model/config.h"

typedef enum { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } RopeScaling;

// Bounds for the numbers below, within which every frequency is finite.
#define ROPE_MIN_THETA 2.0f
#define ROPE_MIN_FACTOR 1e-3f
#define ROPE_MAX_NUMBER 1e15f
#define ROPE_MAX_AMPLITUDE 100.0f

typedef struct {
    float theta;
    RopeScaling scaling;
    float factor;
    int original_context;                              // llama3 and YaRN
    float low_frequency_factor, high_frequency_factor; // llama3
    float beta_fast, beta_slow;                        // YaRN
    float amplitude;                                   // YaRN; 0 to derive it from the factor
    float mscale, mscale_all_dim; // YaRN: unless the second is 0, the derived amplitude is a ratio of two
    bool truncate;                // YaRN: whether the ramp starts and ends on whole pairs
} Rope;

// What a file means when it says nothing.
Rope rope_defaults(int trained_context);

bool rope_set_scaling(Rope *rope, Slice name, Error *err);

// What multiplies the cosines and sines.
float rope_amplitude(const Rope *rope);

// Fills in the frequencies and the amplitude for the table's `rotary_dim`. The scaling of `underlying`, which may be
// NULL, applies as well.
void rope_fill_table(const Rope *rope, const Rope *underlying, RopeTable *table);

// GGUF's form of llama3 scaling: a tensor with a divisor for each frequency.
#define ROPE_DIVISORS "rope_freqs.weight"
void rope_llama3_divisors(const Rope *rope, int rotary_dim, float *out);
bool rope_apply_stored_divisors(const TensorTable *tensors, RopeTable *table, Error *err);
