// SmolLM3: Llama, with no RoPE in every fourth layer.
#include "model/family.h"

typedef struct {
    bool rotates[MAX_LAYERS];
} SmolLm3;

static void read_config(Keys *keys, ModelConfig *config, void *own) {
    SmolLm3 *model = own;
    config->tied = true;
    key_only_bool(keys, NULL, "attention_bias", false);
    read_swiglu_decoder(keys, config);
    refuse_sliding_layers(keys, config);
    read_rope(keys, config, (RopeDefaults){.theta = 2e6f});

    // Despite its name, no_rope_layers has a 1 for each layer that rotates.
    if (!key_layer_flags(keys, "attention.rope_pattern", "no_rope_layers", config->layers, model->rotates))
        flag_all_but_every(key_count(keys, NULL, "no_rope_layer_interval", 4, MAX_LAYERS), config->layers,
                           model->rotates);
    put_layer_flags(keys, "attention.rope_pattern", model->rotates, config->layers);
}

static void build(Builder *b, const void *own) {
    const SmolLm3 *model = own;
    const Value x = embed_tokens(b, 1);
    EACH_LAYER (b, layer) {
        const AttentionSpec spec = {b->config->attention, model->rotates[layer] ? &b->config->rope : NULL,
                                    .interleaved_in_gguf = true};
        add(b, x, attention(b, rms_norm(b, x, ATTENTION_NORM), spec));
        add(b, x, feed_forward(b, rms_norm(b, x, FFN_NORM), ACTIVATION_SILU));
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

const Family SMOLLM3_FAMILY = {"smollm3", {"smollm3"}, sizeof(SmolLm3), .read = read_config, .build = build};
