// The released models' dimensions.
#pragma once

#include "base/error.h"
#include "model/config.h"
#include "quant/mix.h"

typedef struct {
    const char *name;
    Family family;
    int layers, width, ffn_width, heads, kv_heads;
    bool tied;
    int gdn_value_heads, gdn_key_heads;
    int head_dim, vocabulary;
    int experts, experts_used, expert_width; // with these, `ffn_width` is the shared expert's
} Dimensions;

typedef struct {
    const Dimensions *size;
    const TypeMix *mix;
} ModelShape;

// "qwen3.8-27b:Q4_K_M", in either case. Without a type it is Q4_K_M.
bool shape_parse(const char *text, ModelShape *out, Error *err);
