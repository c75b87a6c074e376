// The released models' dimensions, and the types that llama-quantize gives their tensors.
#pragma once

#include "base/error.h"
#include "format/blocks.h"
#include "format/config.h"

typedef struct {
    const char *name;
    Family family;
    int layers, width, ffn_width, heads, kv_heads;
    bool tied;
    int gdn_value_heads, gdn_key_heads;
    int head_dim, vocabulary;
} Dimensions;

typedef struct {
    const char *name;
    int file_type; // GGUF's number for it
    WeightType usual, head;
    bool mixed; // some layers have Q6_K for their values and for the FFN's way down
} TypeMix;

typedef struct {
    const Dimensions *size;
    const TypeMix *mix;
} ModelShape;

// "qwen3.8-27b:Q4_K_M", in either case. Without a type it is Q4_K_M.
bool shape_parse(const char *text, ModelShape *out, Error *err);

// Of a layer's values (with GDN, its queries and keys too) and its FFN's way down.
WeightType shape_sensitive_type(const ModelShape *shape, int layer);
