// What a DFlash or DFlash2 drafter's configuration has beyond a Qwen3 model's, from either kind of file.
#include <stdlib.h>

#include "base/sizes.h"
#include "model/config_readers.h"

enum { DEFAULT_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 1024 };

static const char *spelled(const Settings *settings, const char *in_gguf, const char *in_folder) {
    return settings->gguf ? in_gguf : in_folder;
}

static bool only_one(const Settings *settings, const char *key, Error *err) {
    float value = 1;
    return settings_float(settings, key, -1e9f, 1e9f, &value, err) &&
           (value == 1 || FAIL(err, ERROR_UNSUPPORTED, "a drafter with %s = %g is not supported", key, value));
}

bool config_refuse_dflash_variants(const Settings *settings, Error *err) {
    static const char *const OTHER_BACKBONES[] = {"hidden_activation", "attention.scale", "attention.rope_pattern",
                                                  "attention.kv_lora_rank"};
    if (settings->gguf &&
        (gguf_has_prefix(settings->gguf, "lilicorr.") || gguf_has_prefix(settings->gguf, "dflash.lilicorr")))
        return FAIL(err, ERROR_UNSUPPORTED, "LiliCorr drafters are not supported");
    for (size_t i = 0; i < COUNT_OF(OTHER_BACKBONES); i++)
        if (!settings_forbid(settings, OTHER_BACKBONES[i], err))
            return false;
    return settings_only_string(settings, "model_type", "qwen3", err) &&
           settings_only_bool(settings, "sample_from_anchor", false, err) &&
           settings_only_bool(settings, "rope_is_neox_style", true, err) &&
           only_one(settings, "partial_rotary_factor", err) &&
           only_one(settings, spelled(settings, "attention.value_scale", "attention_value_scale"), err);
}

// A GGUF names a tap by the layer that it is the input of.
static bool read_taps(const Settings *settings, DflashConfig *dflash, Error *err) {
    const char *key = spelled(settings, "dflash.target_layers", "target_layer_ids");
    json_object *list = settings_json(settings, key);
    int64_t *inputs = NULL;
    size_t count = json_length(list);
    if (settings->gguf && !gguf_integers(settings->gguf, key, &inputs, &count, err))
        return false;
    bool valid = count > 0 && count <= MAX_TAPPED_LAYERS;
    for (size_t i = 0; valid && i < count; i++) {
        json_object *id = inputs ? NULL : json_object_array_get_idx(list, i);
        const int64_t layer = inputs                                   ? MAX(inputs[i], 0) - 1
                              : json_object_is_type(id, json_type_int) ? json_object_get_int64(id)
                                                                       : -1;
        valid = layer >= 0 && layer < MAX_LAYERS;
        dflash->taps[dflash->tap_count++] = (int)layer;
    }
    free(inputs);
    return valid ||
           FAIL(err, ERROR_BAD_FILE, "%s must list from 1 to %d of the target's layers", key, MAX_TAPPED_LAYERS);
}

static bool read_gguf_sliding(const Settings *settings, int layers, int *window, bool *slides, Error *err) {
    static const char KEY[] = "dflash.attention.sliding_window_pattern";
    int64_t *pattern;
    size_t count;
    if (!settings_integer(settings, "attention.sliding_window", 0, MAX_CONTEXT, window, err) ||
        !gguf_integers(settings->gguf, KEY, &pattern, &count, err))
        return false;
    for (int layer = 0; count == (size_t)layers && layer < layers; layer++)
        slides[layer] = pattern[layer];
    free(pattern);
    return !count || count == (size_t)layers ||
           FAIL(err, ERROR_BAD_FILE, "%s lists %zu layers, expected %d", KEY, count, layers);
}

static bool read_folder_sliding(const Settings *settings, int layers, int *window, bool *slides, Error *err) {
    bool used = false, everywhere = false;
    if (!settings_bool(settings, "use_sliding_window", &used, err) ||
        !settings_bool(settings, "use_swa", &everywhere, err))
        return false;
    const char *key = settings_has(settings, "swa_window_size") ? "swa_window_size" : "sliding_window";
    if ((used || everywhere) && !settings_integer(settings, key, 0, MAX_CONTEXT, window, err))
        return false;
    json_object *types = settings_json(settings, "layer_types");
    if (types && json_length(types) != (size_t)layers)
        return FAIL(err, ERROR_BAD_FILE, "layer_types lists %zu layers, but num_hidden_layers is %d",
                    json_length(types), layers);
    for (int layer = 0; layer < layers; layer++) {
        const Slice type =
            types ? json_slice(json_object_array_get_idx(types, (size_t)layer)) : slice_of("full_attention");
        slides[layer] = everywhere || slice_equals(type, "sliding_attention");
        if (!slides[layer] && !slice_equals(type, "full_attention"))
            return FAIL(err, ERROR_UNSUPPORTED, "layer_types has '%s', which is not supported for a drafter",
                        type.data);
    }
    return true;
}

// Unless the file says, sliding layers are causal and full ones are not, as in the authors' package. DFlash2's GGUF
// files were made for llama.cpp, where none is.
static bool read_visibility(const Settings *settings, int layers, DflashConfig *dflash, Error *err) {
    const char *key = settings->gguf                        ? "attention.causal"
                      : settings_has(settings, "is_causal") ? "is_causal"
                                                            : "causal";
    bool slides[MAX_LAYERS] = {0};
    int window = 0;
    if (!(settings->gguf ? read_gguf_sliding : read_folder_sliding)(settings, layers, &window, slides, err))
        return false;
    for (int layer = 0; layer < layers; layer++) {
        bool causal = slides[layer] && !(settings->gguf && dflash->selector_candidates);
        if (!settings_bool(settings, key, &causal, err))
            return false;
        dflash->visibility[layer] = (Visibility){slides[layer] ? window : 0, !causal};
    }
    return true;
}

static bool read_selector(const Settings *settings, int width, DflashConfig *dflash, Error *err) {
    if (!settings_integer(settings, "selector_top_k", 0, MAX_SELECTOR_CANDIDATES, &dflash->selector_candidates, err))
        return false;
    return !dflash->selector_candidates ||
           (settings_dimension(settings, "selector_rank", MAX_SELECTOR_RANK, &dflash->selector_rank, err) &&
            settings_dimension(settings, "conv_kernel_size", MAX_CONV_TAPS, &dflash->conv_taps, err) &&
            settings_dimension(settings, "conv_group_size", width, &dflash->conv_group, err) &&
            (width % dflash->conv_group == 0 ||
             FAIL(err, ERROR_BAD_FILE, "conv_group_size is %d, which does not divide the width of %d",
                  dflash->conv_group, width)));
}

bool config_read_dflash(const Settings *settings, const ConfigReading *out, Error *err) {
    const ModelConfig *config = out->config;
    const Settings tokenizer = {.gguf = settings->gguf, .prefix = "tokenizer.ggml"};
    DflashConfig *dflash = out->dflash;
    *dflash = (DflashConfig){DEFAULT_BLOCK_SIZE, .mask_token = -1, .embedding_scale = 1, .logit_scale = 1};
    return settings_integer(settings, "block_size", 2, MAX_BLOCK_SIZE, &dflash->block_size, err) &&
           settings_integer(settings->gguf ? &tokenizer : settings, "mask_token_id", 0, config->vocabulary - 1,
                            &dflash->mask_token, err) &&
           (dflash->mask_token >= 0 || FAIL(err, ERROR_BAD_FILE, "mask_token_id is missing")) &&
           settings_integer(settings, "num_target_layers", 1, MAX_LAYERS, &dflash->target_layers, err) &&
           settings_float(settings, spelled(settings, "embedding_scale", "input_embedding_scale"), 1e-6f, 1e6f,
                          &dflash->embedding_scale, err) &&
           settings_float(settings, spelled(settings, "logit_scale", "output_multiplier"), 1e-6f, 1e6f,
                          &dflash->logit_scale, err) &&
           settings_float(settings, "final_logit_softcapping", 0, 1e6f, &dflash->logit_cap, err) &&
           read_taps(settings, dflash, err) && read_selector(settings, config->width, dflash, err) &&
           read_visibility(settings, config->layers, dflash, err) &&
           (MAX(dflash->tap_count * config->width, dflash_convolution_weights(dflash, config->width)) <= MAX_WIDTH ||
            FAIL(err, ERROR_LIMIT, "the drafter's taps or convolutions are wider than the limit of %d", MAX_WIDTH));
}
