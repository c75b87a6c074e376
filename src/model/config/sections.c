#include "model/config/sections.h"

#include <limits.h>

static int read_vocabulary(Keys *keys, int fallback) {
    if (!keys_in_gguf(keys))
        return key_count(keys, "vocab_size", "vocab_size", fallback, MAX_VOCABULARY);
    const size_t tokens = gguf_array_length(keys->settings.gguf, "tokenizer.ggml.tokens");
    if (tokens > MAX_VOCABULARY)
        keys_fail(keys, ERROR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", tokens, MAX_VOCABULARY);
    if (!tokens)
        keys_fail(keys, ERROR_BAD_FILE, "holds no tokenizer: tokenizer.ggml.tokens is missing or empty");
    // The embedding may lack the image tokens at the list's end. The tokenizer refuses a file that lacks ordinary ones.
    const StoredTensor *embedding = keys->tensors ? tensor_table_find(keys->tensors, "token_embd.weight") : NULL;
    return keys->failed ? 1 : (int)MIN(tokens, embedding && embedding->rows ? embedding->rows : tokens);
}

static int read_layers(Keys *keys) {
    if (keys_in_gguf(keys)) {
        const int blocks = key_count(keys, "block_count", NULL, REQUIRED, MAX_LAYERS);
        keys->mtp_blocks = key_integer(keys, "nextn_predict_layers", NULL, 0, 0, blocks - 1);
        return blocks - keys->mtp_blocks;
    }
    const int layers = key_count(keys, NULL, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    put_integer(keys, "block_count", layers + keys->mtp_blocks);
    if (keys->mtp_blocks)
        put_integer(keys, "nextn_predict_layers", keys->mtp_blocks);
    return layers;
}

void read_dimensions(Keys *keys, ModelConfig *config) {
    config->layers = read_layers(keys);
    config->width = key_count(keys, "embedding_length", "hidden_size", REQUIRED, MAX_WIDTH);
    config->vocabulary = read_vocabulary(keys, config->vocabulary);
    const Settings text_first = keys_look_first_in(keys, keys->root, NULL);
    config->tied = key_bool(keys, NULL, "tie_word_embeddings", config->tied || keys_in_gguf(keys));
    keys->settings = text_first;
}

void read_heads(Keys *keys, ModelConfig *config, int listed_kv_heads) {
    AttentionConfig *a = &config->attention;
    a->heads = key_count(keys, "attention.head_count", "num_attention_heads", a->heads, MAX_HEADS);
    a->kv_heads = listed_kv_heads
                      ?: key_count(keys, "attention.head_count_kv", "num_key_value_heads",
                                   keys->root && a->kv_heads ? a->kv_heads : a->heads, MAX_HEADS);
    a->head_dim =
        key_count(keys, "attention.key_length", "head_dim", a->head_dim ?: config->width / a->heads, MAX_HEAD_DIM);
    a->key_type = keys->overrides->key_type;
    a->value_type = keys->overrides->value_type;
    const int value_dim = key_count(keys, "attention.value_length", NULL, a->head_dim, MAX_HEAD_DIM);
    const int width = ((a->gated ? 2 : 1) * a->heads + 2 * a->kv_heads) * a->head_dim;
    if (value_dim != a->head_dim)
        keys_fail(keys, ERROR_UNSUPPORTED, "attention.value_length is %d, but key_length is %d: they must be equal",
                  value_dim, a->head_dim);
    if (a->heads % a->kv_heads)
        keys_fail(keys, ERROR_BAD_FILE, "%d attention heads cannot share %d KV heads evenly", a->heads, a->kv_heads);
    if (width > MAX_WIDTH)
        keys_fail(keys, ERROR_LIMIT, "the attention heads are %d wide in all; the limit is %d", width, MAX_WIDTH);
}

void read_decoder(Keys *keys, ModelConfig *config) {
    key_only_bool(keys, NULL, "mlp_bias", false);
    key_only_bool(keys, NULL, "attn_output_gate", config->attention.gated);
    if (!config->block_size)
        key_only_bool(keys, "attention.causal", "is_causal", true);
    read_dimensions(keys, config);
    config->trained_context =
        key_count(keys, "context_length", "max_position_embeddings", config->trained_context, MAX_CONTEXT);
    const float usual_epsilon = keys_in_gguf(keys) ? REQUIRED : 1e-6f;
    config->norm_epsilon = key_number(keys, "attention.layer_norm_rms_epsilon", "rms_norm_eps",
                                      config->norm_epsilon ?: usual_epsilon, 1e-30f, 1);
}

static const char *expert_count_key(const Keys *keys) {
    return key_is_set(keys, NULL, "num_local_experts") ? "num_local_experts" : "num_experts";
}

void read_dense_ffn(Keys *keys, ModelConfig *config) {
    const int experts = key_integer(keys, "expert_count", expert_count_key(keys), 0, 0, INT_MAX);
    if (experts)
        keys_fail(keys, ERROR_UNSUPPORTED, "a mixture of %d experts is not supported in the architecture %s", experts,
                  keys->architecture);
    config->ffn_width = key_count(keys, "feed_forward_length", "intermediate_size", REQUIRED, MAX_WIDTH);
}

void read_experts(Keys *keys, ModelConfig *config, bool has_shared_expert) {
    ExpertsConfig *experts = &config->experts;
    const bool skips_layers = key_count(keys, NULL, "decoder_sparse_step", 1, MAX_LAYERS) > 1;
    if (skips_layers || json_length(settings_json(&keys->settings, "mlp_only_layers")))
        keys_fail(keys, ERROR_UNSUPPORTED, "%s leaves some layers without experts, which is not supported",
                  skips_layers ? "decoder_sparse_step" : "mlp_only_layers");
    experts->count = key_count(keys, "expert_count", expert_count_key(keys), REQUIRED, MAX_EXPERTS);
    experts->used = key_count(keys, "expert_used_count", "num_experts_per_tok", REQUIRED, MAX_EXPERTS_USED);
    experts->width = key_count(keys, "expert_feed_forward_length", "moe_intermediate_size", REQUIRED, MAX_WIDTH);
    if (has_shared_expert)
        config->ffn_width = key_count(keys, "expert_shared_feed_forward_length", "shared_expert_intermediate_size",
                                      REQUIRED, MAX_WIDTH);
    put_integer(keys, "feed_forward_length", config->ffn_width ?: experts->width);

    if (keys_in_gguf(keys))
        experts->renormalizes = key_bool(keys, "expert_weights_norm", NULL, true);
    else if (!experts->renormalizes)
        experts->renormalizes = key_bool(keys, NULL, "norm_topk_prob", false);
    if (!experts->renormalizes)
        put_bool(keys, "expert_weights_norm", false);

    const int widths[] = {config->width, experts->width, config->ffn_width};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        if (widths[i] % EXPERT_ALIGNMENT)
            keys_fail(keys, ERROR_UNSUPPORTED, "a mixture of experts needs widths that are multiples of %d, not %d",
                      EXPERT_ALIGNMENT, widths[i]);
    if (experts->used > experts->count)
        keys_fail(keys, ERROR_BAD_FILE, "a token cannot use %d of %d experts", experts->used, experts->count);
}

void read_swiglu_decoder(Keys *keys, ModelConfig *config) {
    key_only_string(keys, NULL, "hidden_act", "silu");
    read_decoder(keys, config);
    read_dense_ffn(keys, config);
    read_heads(keys, config, 0);
}

void refuse_sliding_layers(Keys *keys, const ModelConfig *config) {
    key_only_bool(keys, NULL, "use_sliding_window", false);
    key_layer_types(keys, NULL, config->layers, NULL);
}

// In a folder, null means no window, and only an absent key means the default.
int read_window(Keys *keys, const ModelConfig *config, int fallback) {
    json_object *owner = keys->settings.objects[0] ?: keys->root;
    const bool defaults = owner && !json_object_object_get_ex(owner, "sliding_window", NULL);
    const int window = key_integer(keys, keys_in_gguf(keys) ? "attention.sliding_window" : NULL, "sliding_window",
                                   defaults ? fallback : 0, 0, MAX_CONTEXT);
    if (window)
        put_integer(keys, "attention.sliding_window", window);
    return window < config->trained_context ? window : 0;
}

void flag_all_but_every(int interval, int layers, bool *flags) {
    for (int layer = 0; layer < layers; layer++)
        flags[layer] = (layer + 1) % interval != 0;
}
