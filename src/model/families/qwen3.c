// Qwen3, dense or with experts: Llama, with each head's query and key normalised.
#include "model/family.h"

static void read_config(Keys *keys, ModelConfig *config, bool has_experts) {
    key_only_string(keys, NULL, "hidden_act", "silu");
    key_only_bool(keys, NULL, "attention_bias", false);
    read_decoder(keys, config);
    if (has_experts)
        read_experts(keys, config, false);
    else
        read_dense_ffn(keys, config);
    read_heads(keys, config, 0);
    refuse_sliding_layers(keys, config);
    read_rope(keys, config, (RopeDefaults){0});
}

static void read_dense(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    read_config(keys, config, false);
}

static void read_mixture(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    read_config(keys, config, true);
}

static void build(Builder *b, const void *own) {
    (void)own;
    const AttentionSpec spec = {b->config->attention, &b->config->rope, .normalises_heads = true};
    const Value x = embed_tokens(b, 1);
    EACH_LAYER (b, layer) {
        add(b, x, attention(b, rms_norm(b, x, ATTENTION_NORM), spec));
        add(b, x, feed_forward(b, rms_norm(b, x, FFN_NORM), ACTIVATION_SILU));
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

// clang-format off
#define SIZE(width, heads, kv_heads, ...) JSON_TEXT({ \
    "hidden_size": width, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128, \
    "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1e6, __VA_ARGS__})

static const ReleasedSize DENSE_SIZES[] = {
    {"qwen3-0.6b", 28, true, SIZE(1024, 16, 8, "intermediate_size": 3072)},
    {"qwen3-1.7b", 28, true, SIZE(2048, 16, 8, "intermediate_size": 6144)},
    {"qwen3-4b", 36, true, SIZE(2560, 32, 8, "intermediate_size": 9728)},
    {"qwen3-8b", 36, false, SIZE(4096, 32, 8, "intermediate_size": 12288)},
    {"qwen3-14b", 40, false, SIZE(5120, 40, 8, "intermediate_size": 17408)},
    {"qwen3-32b", 64, false, SIZE(5120, 64, 8, "intermediate_size": 25600)},
    {0},
};

static const ReleasedSize MIXTURE_SIZES[] = {
    {"qwen3-30b-a3b", 48, false, SIZE(2048, 32, 4, "num_experts": 128, "num_experts_per_tok": 8,
                               "moe_intermediate_size": 768)},
    {0},
};
// clang-format on

const Family QWEN3_FAMILY = {"qwen3", {"qwen3"}, .read = read_dense, .build = build, .sizes = DENSE_SIZES};
const Family QWEN3_MOE_FAMILY = {
    "qwen3moe", {"qwen3_moe"}, .read = read_mixture, .build = build, .sizes = MIXTURE_SIZES};
