// Qwen2 and Qwen2.5: Llama, with biases on the queries, keys and values.
#include "model/family.h"

static void read_config(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    read_swiglu_decoder(keys, config);
    refuse_sliding_layers(keys, config);
    read_rope(keys, config, (RopeDefaults){0});
}

static void build(Builder *b, const void *own) {
    (void)own;
    const AttentionSpec spec = {b->config->attention, &b->config->rope, .qkv_bias = true};
    const Value x = embed_tokens(b, 1);
    EACH_LAYER (b, layer) {
        add(b, x, attention(b, rms_norm(b, x, ATTENTION_NORM), spec));
        add(b, x, feed_forward(b, rms_norm(b, x, FFN_NORM), ACTIVATION_SILU));
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

const Family QWEN2_FAMILY = {"qwen2", {"qwen2"}, .read = read_config, .build = build};
