#include "quant/mix.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

static const TypeMix MIXES[] = {
    {"Q4_K_M", 15, WEIGHT_Q4_K, WEIGHT_Q6_K, FAVOUR_SPREAD},     {"Q4_K_S", 14, WEIGHT_Q4_K, WEIGHT_Q6_K, FAVOUR_EARLY},
    {"Q5_K_M", 17, WEIGHT_Q5_K, WEIGHT_Q6_K, FAVOUR_SPREAD},     {"Q5_K_S", 16, WEIGHT_Q5_K, WEIGHT_Q6_K, FAVOUR_NONE},
    {"Q6_K", 18, WEIGHT_Q6_K, WEIGHT_Q6_K, FAVOUR_NONE},         {"Q8_0", 7, WEIGHT_Q8_0, WEIGHT_Q8_0, FAVOUR_NONE},
    {"Q4_0", 2, WEIGHT_Q4_0, WEIGHT_Q6_K, FAVOUR_EARLY_WEIGHED}, {"F16", 1, WEIGHT_F16, WEIGHT_F16, FAVOUR_NONE},
    {"BF16", 32, WEIGHT_BF16, WEIGHT_BF16, FAVOUR_NONE},         {"F32", 0, WEIGHT_F32, WEIGHT_F32, FAVOUR_NONE},
};

// The mixes that heron runs but does not write, by GGUF's numbers.
static const char *const READ_ONLY_MIXES[] = {
    [10] = "Q2_K",   [11] = "Q3_K_S", [12] = "Q3_K_M",  [13] = "Q3_K_L", [19] = "IQ2_XXS", [20] = "IQ2_XS",
    [21] = "Q2_K_S", [22] = "IQ3_XS", [23] = "IQ3_XXS", [24] = "IQ1_S",  [25] = "IQ4_NL",  [26] = "IQ3_S",
    [27] = "IQ3_M",  [28] = "IQ2_S",  [29] = "IQ2_M",   [30] = "IQ4_XS", [31] = "IQ1_M",   [38] = "MXFP4_MOE",
};

enum { EARLY_VALUE_LAYERS = 4, LAYERS_OF_70B = 80, EXPERTS_OF_MIXTRAL = 8 };

bool mix_parse(const char *name, const TypeMix **out, Error *err) {
    for (*out = MIXES; *out < MIXES + COUNT_OF(MIXES); ++*out)
        if (strcasecmp(name, (*out)->name) == 0 || strcasecmp(name, weight_type_info((*out)->usual)->name) == 0)
            return true;
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(READ_ONLY_MIXES); i++)
        if (READ_ONLY_MIXES[i] && strcasecmp(name, READ_ONLY_MIXES[i]) == 0)
            return FAIL(err, ERROR_INVALID, "heron runs %s files but cannot make them; expected " MIX_NAMES,
                        READ_ONLY_MIXES[i]);
    return FAIL(err, ERROR_INVALID, "unknown type '%s'; expected " MIX_NAMES, name);
}

const TypeMix *mix_with_file_type(int64_t file_type) {
    for (const TypeMix *mix = MIXES; mix < MIXES + COUNT_OF(MIXES); mix++)
        if (mix->file_type == file_type)
            return mix;
    return NULL;
}

const char *mix_label(int64_t file_type) {
    const TypeMix *mix = mix_with_file_type(file_type);
    if (mix)
        return mix->usual == WEIGHT_Q4_K || mix->usual == WEIGHT_Q5_K ? mix->name : NULL;
    return (uint64_t)file_type < COUNT_OF(READ_ONLY_MIXES) ? READ_ONLY_MIXES[file_type] : NULL;
}

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, 0) == 0;
}

static WeightType wanted_type(const Recipe *recipe, const char *name) {
    const TypeMix *mix = recipe->mix;
    if (strcmp(name, "output.weight") == 0 || (recipe->tied && strcmp(name, "token_embd.weight") == 0))
        return mix->head;
    const bool values = matches("blk.*.attn_v.weight", name) || matches("blk.*.attn_qkv*.weight", name);
    // Attention is so small a part of such a model that the bits are cheap.
    if (recipe->experts == EXPERTS_OF_MIXTRAL && weight_type_info(mix->usual)->block_weights > 1) {
        if (values || matches("blk.*.attn_k.weight", name))
            return WEIGHT_Q8_0;
        if (mix->usual == WEIGHT_Q4_K && matches("blk.*.attn_output.weight", name))
            return WEIGHT_Q5_K;
    }
    if (!values && !matches("blk.*.ffn_down*.weight", name))
        return mix->usual;
    const long layer = strtol(name + strlen("blk."), NULL, 10), eighth = recipe->blocks / 8;
    if (mix->favour == FAVOUR_SPREAD &&
        (layer < eighth || layer >= 7 * recipe->blocks / 8 || (layer - eighth) % 3 == 2))
        return WEIGHT_Q6_K;
    if (mix->favour == FAVOUR_EARLY && layer < (values ? EARLY_VALUE_LAYERS : eighth))
        return WEIGHT_Q5_K;
    if (mix->favour == FAVOUR_EARLY_WEIGHED && recipe->has_importance && !values && layer < eighth)
        return WEIGHT_Q4_1;
    // Eight heads share each value head there, so the bits are cheap.
    return values && recipe->blocks == LAYERS_OF_70B && mix->usual == WEIGHT_Q4_K ? WEIGHT_Q5_K : mix->usual;
}

WeightType recipe_type(const Recipe *recipe, const char *name, int columns) {
    return type_that_divides(wanted_type(recipe, name), columns);
}

WeightType type_that_divides(WeightType type, int columns) {
    if (columns % MAX_BLOCK_WEIGHTS)
        type = type == WEIGHT_Q4_K   ? WEIGHT_Q5_0
               : type == WEIGHT_Q5_K ? WEIGHT_Q5_1
               : type == WEIGHT_Q6_K ? WEIGHT_Q8_0
                                     : type;
    return columns % weight_type_info(type)->block_weights ? WEIGHT_F16 : type;
}
