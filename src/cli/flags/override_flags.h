// The flags that fill a ConfigOverrides, with llama.cpp's names.
#pragma once

#include "cli/flags/args.h"
#include "model/overrides.h"

// Rows for a command's table of flags. As in llama.cpp, 0 leaves a number to the model.
// clang-format off
#define OVERRIDE_FLAGS(overrides)                                                                                      \
    {"--quant", "TYPE", "quantise the weights as they load, as 'heron quantize' would (default: as stored)",           \
     FLAG_CUSTOM, &(overrides).mix, .parse = override_flags_parse_mix},                                                \
    {"-ctk, --cache-type-k", "TYPE", "keep keys as f16, or as q8_0 in about half the memory (default: f16)",           \
     FLAG_CUSTOM, &(overrides).key_type, .parse = override_flags_parse_kv_type},                                       \
    {"-ctv, --cache-type-v", "TYPE", "keep values as f16 or q8_0 (default: f16)",                                      \
     FLAG_CUSTOM, &(overrides).value_type, .parse = override_flags_parse_kv_type},                                     \
    {"--pooling", "KIND", "embed with the first token (cls), the last or the mean, or none (default: the model's)",    \
     FLAG_CUSTOM, &(overrides), .parse = override_flags_parse_pooling},                                                \
    {"--rope-scaling", "KIND", "none, linear or yarn (default: the model's, or else linear)",                          \
     FLAG_CUSTOM, &(overrides), .parse = override_flags_parse_rope_scaling},                                           \
    {"--rope-scale", "N", "stretch the context by a factor of N (default: the model's)",                               \
     FLAG_FLOAT, &(overrides).rope_scale, 0, 1e9, NULL},                                                               \
    {"--rope-freq-scale", "N", "another way to give --rope-scale 1/N",                                                 \
     FLAG_FLOAT, &(overrides).rope_freq_scale, 0, 1e3, NULL},                                                          \
    {"--rope-freq-base", "N", "RoPE's base frequency (default: the model's)",                                          \
     FLAG_FLOAT, &(overrides).rope_freq_base, 0, 1e15, NULL},                                                          \
    {"--yarn-orig-ctx", "N", "the context that YaRN stretches (default: the model's)",                                 \
     FLAG_INT, &(overrides).yarn_original_context, 0, MAX_CONTEXT, NULL}
// clang-format on

bool override_flags_parse_mix(const char *text, void *value, Error *err);
bool override_flags_parse_kv_type(const char *text, void *value, Error *err);
// `value` is the whole ConfigOverrides.
bool override_flags_parse_pooling(const char *text, void *value, Error *err);
bool override_flags_parse_rope_scaling(const char *text, void *value, Error *err);
