// What a user may lay over a model's configuration. The RoPE fields mean what llama.cpp's flags do, and errors name
// them by those flags.
#pragma once

#include "model/config/rope.h"
#include "quant/mix.h"

// Zero leaves a setting as the model has it.
typedef struct {
    KvType key_type, value_type;
    bool has_rope_scaling;
    RopeScaling rope_scaling;          // not ROPE_LLAMA3
    float rope_scale, rope_freq_scale; // the factor, and its reciprocal
    float rope_freq_base;
    int yarn_original_context;
    bool has_pooling;
    Pooling pooling;
    const TypeMix *mix;        // to quantise the weights to, as they load
    const char *chat_template; // Jinja source, in place of the model's templates
} ConfigOverrides;

// `name` is "last", "mean", "cls" or "none".
bool overrides_set_pooling(ConfigOverrides *overrides, const char *name, Error *err);

// Refuses overrides that are wrong whatever the model.
bool overrides_check(const ConfigOverrides *overrides, Error *err);

// Refuses those that make no sense for this model's RoPE.
bool overrides_change_rope(const ConfigOverrides *overrides, Rope *rope, Error *err);
