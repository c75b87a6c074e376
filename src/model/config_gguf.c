// A model's configuration from GGUF metadata.
#include <stdio.h>
#include <stdlib.h>

#include "model/config_readers.h"
#include "model/ollama.h"
#include "model/rope.h"

static bool read_family(const Gguf *gguf, Family *out, bool *is_dflash, bool *has_experts, Error *err) {
    const Settings general = {.gguf = gguf, .prefix = "general"};
    Slice name = {0};
    if (!settings_only_string(&general, "type", "model", err) || !settings_string(&general, "architecture", &name, err))
        return false;
    if (!name.data)
        return FAIL(err, ERROR_BAD_FILE, "general.architecture is missing");
    if (slice_equals(name, "dflash-draft"))
        return FAIL(err, ERROR_UNSUPPORTED,
                    "ik_llama.cpp's dflash-draft format is not supported; use a GGUF for llama.cpp, or the folder");
    *is_dflash = slice_equals(name, "dflash");
    for (*out = FAMILY_LLAMA; *out <= FAMILY_QWEN35; ++*out) {
        *has_experts = *out >= FAMILY_QWEN3 && slice_equals(name, architecture_name(*out, true));
        if (*is_dflash ? *out == FAMILY_QWEN3 : slice_equals(name, architecture_name(*out, *has_experts)))
            return true;
    }
    return config_refuse_architecture(name, err);
}

static bool refuse_variants(const Settings *settings, Error *err) {
    if (gguf_has_prefix(settings->gguf, "prism.hadamard."))
        return FAIL(err, ERROR_UNSUPPORTED, "weights in a rotated basis (prism.hadamard) are not supported");
    return settings_forbid(settings, "decision.type", err) &&
           settings_only_bool(settings, "attention.causal", true, err);
}

static bool read_vocabulary(const Settings *settings, int *out, Error *err) {
    const size_t tokens = gguf_array_length(settings->gguf, "tokenizer.ggml.tokens");
    if (tokens > MAX_VOCABULARY)
        return FAIL(err, ERROR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", tokens, MAX_VOCABULARY);
    *out = (int)tokens;
    return tokens || FAIL(err, ERROR_BAD_FILE, "holds no tokenizer: tokenizer.ggml.tokens is missing or empty");
}

static bool read_dimensions(const Settings *settings, ConfigReading *out, Error *err) {
    ModelConfig *config = out->config;
    int blocks = 0;
    if (!settings_dimension(settings, "block_count", MAX_LAYERS, &blocks, err) ||
        !settings_integer(settings, "nextn_predict_layers", 0, blocks - 1, &out->mtp_blocks, err))
        return false;
    config->layers = blocks - out->mtp_blocks;
    if (!settings_has(settings, "attention.layer_norm_rms_epsilon"))
        return FAIL(err, ERROR_BAD_FILE, "%s.attention.layer_norm_rms_epsilon is missing", settings->prefix);
    return settings_dimension(settings, "embedding_length", MAX_WIDTH, &config->width, err) &&
           settings_dimension(settings, "context_length", MAX_CONTEXT, &config->trained_context, err) &&
           settings_float(settings, "attention.layer_norm_rms_epsilon", 1e-30f, 1, &config->norm_epsilon, err) &&
           read_vocabulary(settings, &config->vocabulary, err);
}

static bool read_ffn(const Settings *settings, bool has_experts, ModelConfig *config, Error *err) {
    ExpertsConfig *experts = &config->experts;
    if (!has_experts)
        return config_refuse_experts(settings, "expert_count", err) &&
               settings_dimension(settings, "feed_forward_length", MAX_WIDTH, &config->ffn_width, err);
    experts->renormalizes = true;
    return settings_dimension(settings, "expert_count", MAX_EXPERTS, &experts->count, err) &&
           settings_dimension(settings, "expert_used_count", MAX_EXPERTS_USED, &experts->used, err) &&
           settings_dimension(settings, "expert_feed_forward_length", MAX_WIDTH, &experts->width, err) &&
           settings_bool(settings, "expert_weights_norm", &experts->renormalizes, err) &&
           (config->family != FAMILY_QWEN35 ||
            settings_dimension(settings, "expert_shared_feed_forward_length", MAX_WIDTH, &config->ffn_width, err));
}

static bool read_attention(const Settings *settings, ModelConfig *config, Error *err) {
    AttentionConfig *attention = &config->attention;
    if (!settings_dimension(settings, "attention.head_count", MAX_HEADS, &attention->heads, err))
        return false;
    attention->gated = config->family == FAMILY_QWEN35;
    attention->kv_heads = attention->heads;
    attention->head_dim = config->width / attention->heads;
    if ((!ollama_lists_layers(settings, config->family) &&
         !settings_dimension(settings, "attention.head_count_kv", MAX_HEADS, &attention->kv_heads, err)) ||
        !settings_dimension(settings, "attention.key_length", MAX_HEAD_DIM, &attention->head_dim, err))
        return false;
    int value_dim = config->rope.rotary_dim = attention->head_dim;
    return settings_dimension(settings, "rope.dimension_count", MAX_HEAD_DIM, &config->rope.rotary_dim, err) &&
           settings_dimension(settings, "attention.value_length", MAX_HEAD_DIM, &value_dim, err) &&
           (value_dim == attention->head_dim ||
            FAIL(err, ERROR_UNSUPPORTED, "attention.value_length is %d, but key_length is %d: they must be equal",
                 value_dim, attention->head_dim));
}

static bool read_mixers(const Settings *settings, const ConfigReading *out, Error *err) {
    char key[64];
    snprintf(key, sizeof key, "%s.attention.recurrent_layers", settings->prefix);
    ModelConfig *config = out->config;
    int interval = 4;
    int64_t *recurrent;
    size_t count;
    if (!settings_dimension(settings, "full_attention_interval", MAX_LAYERS, &interval, err) ||
        !gguf_integers(settings->gguf, key, &recurrent, &count, err))
        return false;
    config_alternate_mixers(config, interval);
    const int blocks = config->layers + out->mtp_blocks;
    const bool listed = count == (size_t)blocks || count == (size_t)config->layers;
    for (int layer = 0; listed && layer < config->layers; layer++)
        config->mixers[layer] = recurrent[layer] ? MIXER_GDN : MIXER_ATTENTION;
    free(recurrent);
    return listed || !count || FAIL(err, ERROR_BAD_FILE, "%s lists %zu layers, expected %d", key, count, blocks);
}

static bool read_gdn(const Settings *settings, GdnConfig *gdn, Error *err) {
    int inner_size = 0;
    if (!settings_dimension(settings, "ssm.conv_kernel", MAX_CONV_TAPS, &gdn->conv_taps, err) ||
        !settings_dimension(settings, "ssm.state_size", MAX_HEAD_DIM, &gdn->key_dim, err) ||
        !settings_dimension(settings, "ssm.group_count", MAX_HEADS, &gdn->key_heads, err) ||
        !settings_dimension(settings, "ssm.time_step_rank", MAX_HEADS, &gdn->value_heads, err) ||
        !settings_dimension(settings, "ssm.inner_size", gdn->value_heads * MAX_HEAD_DIM, &inner_size, err))
        return false;
    gdn->value_dim = inner_size / gdn->value_heads;
    gdn->tiled_heads = true;
    if (!settings_bool(settings, "ssm.v_head_reordered", &gdn->tiled_heads, err)) // Ollama's
        return false;
    return inner_size % gdn->value_heads == 0 ||
           FAIL(err, ERROR_BAD_FILE, "ssm.inner_size is %d, which %d value heads cannot share evenly", inner_size,
                gdn->value_heads);
}

static bool read_yarn(const Settings *settings, Rope *rope, Error *err) {
    float extrapolation = 1;
    return settings_dimension(settings, "rope.scaling.original_context_length", MAX_CONTEXT, &rope->original_context,
                              err) &&
           settings_float(settings, "rope.scaling.yarn_beta_fast", ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, &rope->beta_fast,
                          err) &&
           settings_float(settings, "rope.scaling.yarn_beta_slow", ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, &rope->beta_slow,
                          err) &&
           settings_float(settings, "rope.scaling.yarn_attn_factor", ROPE_MIN_FACTOR, ROPE_MAX_AMPLITUDE,
                          &rope->amplitude, err) &&
           settings_bool(settings, "rope.scaling.yarn_truncate", &rope->truncate, err) &&
           settings_float(settings, "rope.scaling.yarn_ext_factor", 1, 1, &extrapolation, err) &&
           settings_forbid(settings, "rope.scaling.yarn_log_multiplier", err);
}

static bool read_rope(const Settings *settings, const ConfigReading *out, Error *err) {
    Rope rope = rope_defaults(out->config->trained_context);
    const bool yarn_asked = out->overrides->rope_scaling == ROPE_YARN;
    Slice scaling = slice_of("linear"); // what a factor with no type means
    return settings_float(settings, "rope.freq_base", ROPE_MIN_THETA, ROPE_MAX_NUMBER, &rope.theta, err) &&
           settings_string(settings, "rope.scaling.type", &scaling, err) && rope_set_scaling(&rope, scaling, err) &&
           settings_forbid(settings, "rope.scaling.attn_factor", err) &&
           ((rope.scaling == ROPE_PLAIN && !yarn_asked) ||
            (settings_float(settings, "rope.scale_linear", ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, &rope.factor, err) &&
             settings_float(settings, "rope.scaling.factor", ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, &rope.factor, err))) &&
           ((rope.scaling != ROPE_YARN && !yarn_asked) || read_yarn(settings, &rope, err)) &&
           config_set_rope(&rope, out, err);
}

bool config_from_gguf(const Gguf *gguf, ConfigReading *out, Error *err) {
    ModelConfig *config = out->config;
    bool is_dflash, has_experts;
    if (!read_family(gguf, &config->family, &is_dflash, &has_experts, err))
        return false;
    const Settings settings = {.gguf = gguf,
                               .prefix = is_dflash ? "dflash" : architecture_name(config->family, has_experts)};
    const Settings sampling = {.gguf = gguf, .prefix = "general.sampling"};
    out->tied = true;
    return (is_dflash ? config_refuse_dflash_variants : refuse_variants)(&settings, err) &&
           read_dimensions(&settings, out, err) && read_ffn(&settings, has_experts, config, err) &&
           read_attention(&settings, config, err) && (!is_dflash || config_read_dflash(&settings, out, err)) &&
           (config->family != FAMILY_QWEN35 || read_mixers(&settings, out, err)) &&
           (!ollama_lists_layers(&settings, config->family) || ollama_read_layers(&settings, out, err)) &&
           (!config_count_layers(config, MIXER_GDN) || read_gdn(&settings, &config->gdn, err)) &&
           config_check(config, err) && read_rope(&settings, out, err) &&
           config_read_sampling(&sampling, out->sampling, err) && config_read_gguf_pooling(&settings, out, err);
}
