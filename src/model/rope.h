// Rotary position embedding: from a model's base and scaling to one frequency for each pair of a head's entries.
#pragma once

#include "base/buffer.h"
#include "format/tensor.h"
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
    bool truncate;                                     // YaRN: whether the ramp starts and ends on whole pairs
} Rope;

// What a file means when it says nothing.
Rope rope_defaults(int trained_context);

bool rope_set_scaling(Rope *rope, Slice name, Error *err);

// Fills in the frequencies and amplitude for `config->rope.rotary_dim`. YaRN also lengthens the trained context.
// Llama 3's scaling is taken from the file's own RoPE, `trained`, and never from `rope`. It thus lies under any
// override, as it does when a GGUF holds it as a tensor.
bool rope_apply(const Rope *trained, const Rope *rope, ModelConfig *config, Error *err);

// GGUF's form of llama3 scaling: a tensor with a divisor for each frequency.
void rope_llama3_divisors(const Rope *rope, int rotary_dim, float *out);
bool rope_divide_frequencies(RopeTable *attention, const Tensor *divisors, Error *err);
