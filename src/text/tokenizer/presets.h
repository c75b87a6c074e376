// What a GGUF file's tokenizer keys mean, for reading and writing them.
#pragma once

#include "text/tokenizer/splitter.h"

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };

// A GGUF file only names its pre-tokenizer; the rest is implied.
typedef struct {
    const char *names[4];
    const char *patterns[2];
    bool normalizes, ignores_merges, adds_bos;
} Preset;

#define PRESET_NAMES "qwen2, qwen35, llama-bpe and smollm"

// Ends with a zeroed entry.
extern const Preset PRESETS[];

bool preset_fill_splitter(const Preset *preset, Splitter *splitter, Error *err);
