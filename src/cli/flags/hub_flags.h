// llama.cpp's flags for a model on the Hugging Face hub.
#pragma once

#include "base/buffer.h"
#include "cli/flags/args.h"

typedef struct {
    const char *repository, *file; // or NULL
} HubOptions;

// Rows for a command's table of flags.
// clang-format off
#define HUB_FLAGS(options)                                                                                             \
    {"-hf, -hfr, --hf-repo", "OWNER/REPO[:TAG]", "a model on the Hugging Face hub, in place of MODEL",                 \
     FLAG_TEXT, .value = &(options).repository},                                                                       \
    {"-hff, --hf-file", "FILE", "its GGUF file, in place of TAG", FLAG_TEXT, .value = &(options).file},                \
    {"-hft, --hf-token", "TOKEN", "for a private or gated model (default: $HF_TOKEN)",                                 \
     FLAG_CUSTOM, "HF_TOKEN", .parse = hub_flags_set_variable},                                                        \
    {"--offline", NULL, "take models from the cache, and download nothing",                                            \
     FLAG_CUSTOM, "HF_HUB_OFFLINE", .parse = hub_flags_set_variable}
// clang-format on

// The downloader's settings are its variables, and `value` names one.
bool hub_flags_set_variable(const char *text, void *value, Error *err);

// Appends what locate_model takes for the model that the flags name, if they name one.
bool hub_flags_model(const HubOptions *options, Buffer *model, Error *err);
