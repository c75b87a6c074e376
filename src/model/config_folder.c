// A model's configuration from a Hugging Face folder's config.json and generation_config.json.
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "model/config_readers.h"
#include "model/rope.h"

static bool read_family(json_object *root, Family *out, bool *has_experts, Error *err) {
    static const struct {
        const char *model_type;
        Family family;
        bool has_experts;
    } TYPES[] = {{"llama", FAMILY_LLAMA, false},       {"qwen2", FAMILY_QWEN2, false},
                 {"qwen3", FAMILY_QWEN3, false},       {"qwen3_moe", FAMILY_QWEN3, true},
                 {"qwen3_5", FAMILY_QWEN35, false},    {"qwen3_5_text", FAMILY_QWEN35, false},
                 {"qwen3_5_moe", FAMILY_QWEN35, true}, {"qwen3_5_moe_text", FAMILY_QWEN35, true}};
    Slice name = {0};
    if (!settings_string(&(Settings){.objects = {root}}, "model_type", &name, err))
        return false;
    if (!name.data)
        return FAIL(err, ERROR_UNSUPPORTED, "model_type is missing");
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (slice_equals(name, TYPES[i].model_type)) {
            *out = TYPES[i].family;
            *has_experts = TYPES[i].has_experts;
            return true;
        }
    return config_refuse_architecture(name, err);
}

static bool refuse_variants(const Settings *settings, Family family, Error *err) {
    json_object *quantization = settings_json(settings, "quantization_config");
    if (quantization) {
        const char *method = json_member_string(quantization, "quant_method");
        return FAIL(err, ERROR_UNSUPPORTED,
                    "quantised folders (quant_method %s) are not supported; use a GGUF, or the unquantised model",
                    method ? method : "unnamed");
    }
    return settings_only_string(settings, "hidden_act", "silu", err) &&
           settings_only_bool(settings, "mlp_bias", false, err) &&
           (family == FAMILY_QWEN2 || settings_only_bool(settings, "attention_bias", false, err)) &&
           settings_only_bool(settings, "attn_output_gate", family == FAMILY_QWEN35, err) &&
           settings_only_string(settings, "output_gate_type", "swish", err) &&
           settings_only_bool(settings, "mtp_use_dedicated_embeddings", false, err);
}

static bool read_dimensions(const Settings *settings, ModelConfig *config, Error *err) {
    config->norm_epsilon = 1e-6f;
    return settings_dimension(settings, "num_hidden_layers", MAX_LAYERS, &config->layers, err) &&
           settings_dimension(settings, "hidden_size", MAX_WIDTH, &config->width, err) &&
           settings_dimension(settings, "vocab_size", MAX_VOCABULARY, &config->vocabulary, err) &&
           settings_dimension(settings, "max_position_embeddings", MAX_CONTEXT, &config->trained_context, err) &&
           settings_float(settings, "rms_norm_eps", 1e-30f, 1, &config->norm_epsilon, err);
}

static bool read_ffn(const Settings *settings, bool has_experts, ModelConfig *config, Error *err) {
    const char *count_key = settings_has(settings, "num_local_experts") ? "num_local_experts" : "num_experts";
    ExpertsConfig *experts = &config->experts;
    if (!has_experts)
        return config_refuse_experts(settings, count_key, err) &&
               settings_dimension(settings, "intermediate_size", MAX_WIDTH, &config->ffn_width, err);
    int sparse_step = 1;
    if (!settings_dimension(settings, "decoder_sparse_step", MAX_LAYERS, &sparse_step, err))
        return false;
    if (sparse_step > 1 || json_length(settings_json(settings, "mlp_only_layers")))
        return FAIL(err, ERROR_UNSUPPORTED, "%s leaves some layers without experts, which is not supported",
                    sparse_step > 1 ? "decoder_sparse_step" : "mlp_only_layers");
    experts->renormalizes = config->family == FAMILY_QWEN35;
    return settings_dimension(settings, count_key, MAX_EXPERTS, &experts->count, err) &&
           settings_dimension(settings, "num_experts_per_tok", MAX_EXPERTS_USED, &experts->used, err) &&
           settings_dimension(settings, "moe_intermediate_size", MAX_WIDTH, &experts->width, err) &&
           (config->family == FAMILY_QWEN35
                ? settings_dimension(settings, "shared_expert_intermediate_size", MAX_WIDTH, &config->ffn_width, err)
                : settings_bool(settings, "norm_topk_prob", &experts->renormalizes, err));
}

static bool read_attention(const Settings *settings, const Settings *rope, ModelConfig *config, Error *err) {
    AttentionConfig *attention = &config->attention;
    if (!settings_dimension(settings, "num_attention_heads", MAX_HEADS, &attention->heads, err))
        return false;
    attention->gated = config->family == FAMILY_QWEN35;
    attention->kv_heads = attention->heads;
    attention->head_dim = config->width / attention->heads;
    float rotary_share = config->family == FAMILY_QWEN35 ? 0.25f : 1;
    if (!settings_dimension(settings, "num_key_value_heads", MAX_HEADS, &attention->kv_heads, err) ||
        !settings_dimension(settings, "head_dim", MAX_HEAD_DIM, &attention->head_dim, err) ||
        !settings_float(rope, "partial_rotary_factor", 0, 1, &rotary_share, err))
        return false;
    config->rope.rotary_dim = (int)((float)attention->head_dim * rotary_share);
    return true;
}

static bool read_mixers(const Settings *settings, ModelConfig *config, Error *err) {
    if (!settings_only_bool(settings, "is_causal", true, err) ||
        !settings_only_bool(settings, "use_sliding_window", false, err))
        return false;
    const bool hybrid = config->family == FAMILY_QWEN35;
    int interval = hybrid ? 4 : 1;
    if (hybrid && !settings_dimension(settings, "full_attention_interval", MAX_LAYERS, &interval, err))
        return false;
    config_alternate_mixers(config, interval);
    json_object *types = settings_json(settings, "layer_types");
    if (types && json_length(types) != (size_t)config->layers)
        return FAIL(err, ERROR_BAD_FILE, "layer_types lists %zu layers, but num_hidden_layers is %d",
                    json_length(types), config->layers);
    for (int layer = 0; types && layer < config->layers; layer++) {
        const Slice type = json_slice(json_object_array_get_idx(types, (size_t)layer));
        if (slice_equals(type, "full_attention"))
            config->mixers[layer] = MIXER_ATTENTION;
        else if (hybrid && slice_equals(type, "linear_attention"))
            config->mixers[layer] = MIXER_GDN;
        else
            return FAIL(err, ERROR_UNSUPPORTED, "layer_types has '%s', which is not supported for %s", type.data,
                        config_architecture(config));
    }
    return true;
}

static bool read_gdn(const Settings *settings, GdnConfig *gdn, Error *err) {
    return settings_dimension(settings, "linear_conv_kernel_dim", MAX_CONV_TAPS, &gdn->conv_taps, err) &&
           settings_dimension(settings, "linear_key_head_dim", MAX_HEAD_DIM, &gdn->key_dim, err) &&
           settings_dimension(settings, "linear_value_head_dim", MAX_HEAD_DIM, &gdn->value_dim, err) &&
           settings_dimension(settings, "linear_num_key_heads", MAX_HEADS, &gdn->key_heads, err) &&
           settings_dimension(settings, "linear_num_value_heads", MAX_HEADS, &gdn->value_heads, err);
}

static bool read_factor(const Settings *settings, const char *key, float *out, Error *err) {
    return settings_float(settings, key, ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, out, err);
}

static bool read_scaling(const Settings *settings, Rope *rope, Error *err) {
    if (!settings_has(settings, "factor"))
        return FAIL(err, ERROR_BAD_FILE, "the RoPE scaling's factor is missing");
    return read_factor(settings, "factor", &rope->factor, err) &&
           settings_dimension(settings, "original_max_position_embeddings", MAX_CONTEXT, &rope->original_context,
                              err) &&
           read_factor(settings, "low_freq_factor", &rope->low_frequency_factor, err) &&
           read_factor(settings, "high_freq_factor", &rope->high_frequency_factor, err) &&
           read_factor(settings, "beta_fast", &rope->beta_fast, err) &&
           read_factor(settings, "beta_slow", &rope->beta_slow, err) &&
           settings_float(settings, "attention_factor", ROPE_MIN_FACTOR, ROPE_MAX_AMPLITUDE, &rope->amplitude, err) &&
           settings_bool(settings, "truncate", &rope->truncate, err) &&
           settings_forbid(settings, "mscale_all_dim", err);
}

static bool read_rope(const Settings *settings, const ConfigReading *out, Error *err) {
    // The type has two spellings. Under either, a rope_scaling that a user added wins over rope_parameters.
    Slice scaling = slice_of("default");
    for (int i = 1; i >= 0; i--) {
        const Settings object = {.objects = {settings->objects[i]}};
        if (object.objects[0] && !json_object_is_type(object.objects[0], json_type_object))
            return FAIL(err, ERROR_BAD_FILE, "%s is not an object", i ? "rope_parameters" : "rope_scaling");
        if (!settings_string(&object, "type", &scaling, err) || !settings_string(&object, "rope_type", &scaling, err))
            return false;
    }
    Rope rope = rope_defaults(out->config->trained_context);
    return settings_float(settings, "rope_theta", ROPE_MIN_THETA, ROPE_MAX_NUMBER, &rope.theta, err) &&
           rope_set_scaling(&rope, scaling, err) &&
           (rope.scaling == ROPE_PLAIN || read_scaling(settings, &rope, err)) && config_set_rope(&rope, out, err);
}

// Its model_type is only "qwen3".
bool config_folder_is_dflash(json_object *root) {
    json_object *architectures = json_member(root, "architectures");
    return json_member(root, "dflash_config") ||
           (json_length(architectures) &&
            strcasestr(json_slice(json_object_array_get_idx(architectures, 0)).data, "dflash"));
}

static bool read_model(json_object *root, ConfigReading *out, Error *err) {
    ModelConfig *config = out->config;
    json_object *text = json_member(root, "text_config");
    const Settings settings = {.objects = {text, root}}, top_first = {.objects = {root, text}};
    const Settings rope = {
        .objects = {settings_json(&settings, "rope_scaling"), settings_json(&settings, "rope_parameters"), text, root}};
    const Settings dflash = {.objects = {json_member(root, "dflash_config"), root, rope.objects[1]}};
    if (json_member(root, "transformer_layer_config") || json_member(root, "aux_hidden_state_layer_ids"))
        return FAIL(err, ERROR_UNSUPPORTED, "drafters in the format of the speculators package are not supported");
    if (config_folder_is_dflash(root) && !config_refuse_dflash_variants(&dflash, err))
        return false;
    bool has_experts = false;
    return read_family(root, &config->family, &has_experts, err) && refuse_variants(&settings, config->family, err) &&
           read_dimensions(&settings, config, err) && read_ffn(&settings, has_experts, config, err) &&
           read_attention(&settings, &rope, config, err) &&
           (config_folder_is_dflash(root) ? config_read_dflash(&dflash, out, err)
                                          : read_mixers(&settings, config, err)) &&
           (!config_count_layers(config, MIXER_GDN) || read_gdn(&settings, &config->gdn, err)) &&
           config_check(config, err) && read_rope(&rope, out, err) &&
           settings_bool(&top_first, "tie_word_embeddings", &out->tied, err);
}

static bool read_config_file(const char *folder, ConfigReading *out, Error *err) {
    char path[PATH_MAX];
    json_object *root = path_join(path, folder, "config.json", err) ? json_read_file(path, err) : NULL;
    const bool ok = root && (read_model(root, out, err) || FAIL_IN(err, "%s", path));
    json_object_put(root);
    return ok;
}

static bool read_generation_file(const char *folder, RecommendedSampling *out, Error *err) {
    char path[PATH_MAX];
    json_object *root = NULL;
    if (!path_join(path, folder, "generation_config.json", err))
        return false;
    if (path_exists(path)) {
        root = json_read_file(path, err);
        if (!root)
            return false;
    }
    const bool ok = config_read_sampling(&(Settings){.objects = {root}}, out, err);
    json_object_put(root);
    return ok || FAIL_IN(err, "%s", path);
}

bool config_from_folder(const char *folder, ConfigReading *out, Error *err) {
    return read_config_file(folder, out, err) && read_generation_file(folder, out->sampling, err) &&
           config_read_folder_pooling(folder, out, err);
}
