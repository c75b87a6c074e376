// A folder's configuration as GGUF keys: the reverse of model/config_gguf.c and config_dflash.c.
#include <limits.h>

#include "base/sizes.h"
#include "convert/blueprint.h"
#include "format/settings.h"

enum { ROPE_SECTIONS = 4 };

static void put_sampling(GgufWriter *writer, const RecommendedSampling *sampling) {
    static const char PREFIX[] = "general.sampling";
    const struct {
        const char *name;
        float value;
    } settings[] = {{"top_p", sampling->top_p},
                    {"min_p", sampling->min_p},
                    {"temp", sampling->temperature},
                    {"penalty_repeat", sampling->repetition_penalty}};
    if (sampling->top_k >= 0)
        gguf_put_signed(writer, PREFIX, "top_k", sampling->top_k);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].value >= 0)
            gguf_put_float(writer, PREFIX, settings[i].name, settings[i].value);
}

static void put_dimensions(GgufWriter *writer, const char *prefix, const Checkpoint *input) {
    const ModelConfig *config = &input->config;
    gguf_put_integer(writer, prefix, "block_count", input->blocks);
    gguf_put_integer(writer, prefix, "embedding_length", config->width);
    gguf_put_integer(writer, prefix, "feed_forward_length", config->ffn_width ?: config->experts.width);
    gguf_put_integer(writer, prefix, "attention.head_count", config->attention.heads);
    gguf_put_integer(writer, prefix, "attention.head_count_kv", config->attention.kv_heads);
    gguf_put_integer(writer, prefix, "attention.key_length", config->attention.head_dim);
    gguf_put_integer(writer, prefix, "attention.value_length", config->attention.head_dim);
    gguf_put_float(writer, prefix, "attention.layer_norm_rms_epsilon", config->norm_epsilon);
    gguf_put_integer(writer, prefix, "rope.dimension_count", config->rope.rotary_dim);
    if (config->pooling)
        gguf_put_integer(writer, prefix, "pooling_type", config->pooling);
    if (config->family == FAMILY_LLAMA)
        gguf_put_integer(writer, prefix, "vocab_size", config->vocabulary);
}

static void put_experts(GgufWriter *writer, const char *prefix, const ModelConfig *config) {
    gguf_put_integer(writer, prefix, "expert_count", config->experts.count);
    gguf_put_integer(writer, prefix, "expert_used_count", config->experts.used);
    gguf_put_integer(writer, prefix, "expert_feed_forward_length", config->experts.width);
    if (config->ffn_width)
        gguf_put_integer(writer, prefix, "expert_shared_feed_forward_length", config->ffn_width);
    if (!config->experts.renormalizes)
        gguf_put_bool(writer, prefix, "expert_weights_norm", false);
}

// Llama 3's scaling is a tensor.
static void put_rope(GgufWriter *writer, const char *prefix, const Rope *rope) {
    const Rope usual = rope_defaults(0);
    gguf_put_float(writer, prefix, "rope.freq_base", rope->theta);
    if (rope->scaling != ROPE_LINEAR && rope->scaling != ROPE_YARN)
        return;
    gguf_put_string(writer, prefix, "rope.scaling.type", rope->scaling == ROPE_YARN ? "yarn" : "linear");
    gguf_put_float(writer, prefix, "rope.scaling.factor", rope->factor);
    if (rope->scaling != ROPE_YARN)
        return;
    gguf_put_integer(writer, prefix, "rope.scaling.original_context_length", rope->original_context);
    if (rope->beta_fast != usual.beta_fast)
        gguf_put_float(writer, prefix, "rope.scaling.yarn_beta_fast", rope->beta_fast);
    if (rope->beta_slow != usual.beta_slow)
        gguf_put_float(writer, prefix, "rope.scaling.yarn_beta_slow", rope->beta_slow);
    if (rope->amplitude)
        gguf_put_float(writer, prefix, "rope.scaling.yarn_attn_factor", rope->amplitude);
    if (!rope->truncate)
        gguf_put_bool(writer, prefix, "rope.scaling.yarn_truncate", false);
}

// The pairs that rotate with time, height and width. Text gives all three one position, so any split is plain RoPE.
static void put_sections(GgufWriter *writer, const char *prefix, json_object *listed, int rotary_dim) {
    gguf_put_array(writer, prefix, "rope.dimension_sections", GGUF_INT32, ROPE_SECTIONS);
    for (size_t i = 0; i < ROPE_SECTIONS; i++)
        gguf_put_integer_item(writer, i < json_length(listed)
                                          ? json_object_get_int(json_object_array_get_idx(listed, i))
                                      : i ? 0
                                          : rotary_dim / 2);
}

static void put_hybrid(GgufWriter *writer, const char *prefix, const Checkpoint *input) {
    const ModelConfig *config = &input->config;
    const GdnConfig *gdn = &config->gdn;
    gguf_put_integer(writer, prefix, "ssm.conv_kernel", gdn->conv_taps);
    gguf_put_integer(writer, prefix, "ssm.state_size", gdn->key_dim);
    gguf_put_integer(writer, prefix, "ssm.group_count", gdn->key_heads);
    gguf_put_integer(writer, prefix, "ssm.time_step_rank", gdn->value_heads);
    gguf_put_integer(writer, prefix, "ssm.inner_size", gdn->value_heads * gdn->value_dim);
    gguf_put_array(writer, prefix, "attention.recurrent_layers", GGUF_BOOL, input->blocks);
    for (int block = 0; block < input->blocks; block++)
        gguf_put_bool_item(writer, block < config->layers && config->mixers[block] == MIXER_GDN);
    int interval = 1; // for readers older than that list
    while (interval <= config->layers && config->mixers[interval - 1] == MIXER_GDN)
        interval++;
    gguf_put_integer(writer, prefix, "full_attention_interval", interval);
    if (input->has_mtp)
        gguf_put_integer(writer, prefix, "nextn_predict_layers", input->blocks - config->layers);
}

// One key says whether all layers are causal. Where they differ, each reader's default decides.
static void put_visibility(GgufWriter *writer, const char *prefix, const Visibility *layers, int count) {
    int window = 0, causal = 0;
    for (int layer = 0; layer < count; layer++) {
        window = MAX(window, layers[layer].window);
        causal += !layers[layer].sees_span;
    }
    if (causal == 0 || causal == count)
        gguf_put_bool(writer, prefix, "attention.causal", causal);
    if (!window)
        return;
    gguf_put_integer(writer, prefix, "attention.sliding_window", window);
    gguf_put_array(writer, prefix, "attention.sliding_window_pattern", GGUF_BOOL, count);
    for (int layer = 0; layer < count; layer++)
        gguf_put_bool_item(writer, layers[layer].window);
}

static void put_dflash(GgufWriter *writer, const char *prefix, const Checkpoint *input) {
    const DflashConfig *dflash = &input->dflash;
    gguf_put_integer(writer, prefix, "block_size", dflash->block_size);
    gguf_put_integer(writer, "tokenizer.ggml", "mask_token_id", dflash->mask_token);
    gguf_put_array(writer, prefix, "target_layers", GGUF_INT32, dflash->tap_count);
    for (int i = 0; i < dflash->tap_count; i++)
        gguf_put_integer_item(writer, dflash->taps[i] + 1);
    put_visibility(writer, prefix, dflash->visibility, input->config.layers);
    if (dflash->embedding_scale != 1)
        gguf_put_float(writer, prefix, "embedding_scale", dflash->embedding_scale);
    if (dflash->logit_scale != 1)
        gguf_put_float(writer, prefix, "logit_scale", dflash->logit_scale);
    if (dflash->logit_cap)
        gguf_put_float(writer, prefix, "final_logit_softcapping", dflash->logit_cap);
    if (!dflash->selector_candidates)
        return;
    gguf_put_integer(writer, prefix, "conv_kernel_size", dflash->conv_taps);
    gguf_put_integer(writer, prefix, "conv_group_size", dflash->conv_group);
    gguf_put_integer(writer, prefix, "selector_rank", dflash->selector_rank);
    gguf_put_integer(writer, prefix, "selector_top_k", dflash->selector_candidates);
}

bool blueprint_put_settings(GgufWriter *writer, const Checkpoint *input, const Checkpoint *target, Error *err) {
    char path[PATH_MAX];
    json_object *root = path_join(path, input->folder, "config.json", err) ? json_read_file(path, err) : NULL;
    if (!root)
        return false;
    const ModelConfig *config = &input->config;
    const char *prefix = target ? "dflash" : config_architecture(config);
    const Settings file = {.objects = {json_member(root, "text_config"), root}};
    const Settings rope = {.objects = {settings_json(&file, "rope_scaling"), settings_json(&file, "rope_parameters")}};
    gguf_put_string(writer, "general", "architecture", prefix);
    gguf_put_string(writer, "general", "type", "model");
    gguf_put_string(writer, "general", "name", input->name);
    put_sampling(writer, &input->sampling);
    // The checkpoint's has YaRN's stretch in it.
    gguf_put_integer(writer, prefix, "context_length",
                     json_object_get_int(settings_json(&file, "max_position_embeddings")));
    put_dimensions(writer, prefix, input);
    if (config->experts.count)
        put_experts(writer, prefix, config);
    put_rope(writer, prefix, &input->rope);
    if ((target ? target : input)->config.family == FAMILY_QWEN35)
        put_sections(writer, prefix, settings_json(&rope, "mrope_section"), config->rope.rotary_dim);
    if (config->family == FAMILY_QWEN35)
        put_hybrid(writer, prefix, input);
    if (target)
        put_dflash(writer, prefix, input);
    json_object_put(root);
    return true;
}
