#include "text/tokenizer/presets.h"

#include "base/sizes.h"

// Qwen and Llama 3 differ in what counts as a letter, and in how many digits go together.
#define WORD_PATTERN(letters, digits)                                                                                  \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[" letters "]+|" digits "| ?[^\\s" letters "\\p{N}]+[\\r\\n]*" \
    "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

const Preset PRESETS[] = {
    {{"qwen2", "deepseek-r1-qwen"}, {WORD_PATTERN("\\p{L}", "\\p{N}")}, .normalizes = true},
    {{"qwen35"}, {WORD_PATTERN("\\p{L}\\p{M}", "\\p{N}")}, .normalizes = true},
    {{"llama-bpe", "llama3", "llama-v3", "smaug-bpe"},
     {WORD_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .ignores_merges = true,
     .adds_bos = true},
    {{"smollm"}, {DIGIT_PATTERN, GPT2_PATTERN}, .normalizes = false},
    {.names = {NULL}},
};

bool preset_fill_splitter(const Preset *preset, Splitter *splitter, Error *err) {
    for (size_t i = 0; i < COUNT_OF(preset->patterns) && preset->patterns[i]; i++)
        if (!splitter_add_pass(splitter, slice_of(preset->patterns[i]), SYNTAX_ONIGURUMA, err))
            return false;
    return true;
}
