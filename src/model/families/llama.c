// Llama 2 and 3, SmolLM2, and Mistral's dense models. They have one forward pass, and differ in their settings.
#include <string.h>

#include "model/family.h"

static void read_llama(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    key_only_bool(keys, NULL, "attention_bias", false);
    read_swiglu_decoder(keys, config);
    refuse_sliding_layers(keys, config);
    read_rope(keys, config, (RopeDefaults){0});
    if (keys_in_gguf(keys))
        config->window = read_window(keys, config, 0);
}

// Mistral 7B, Nemo, Ministral 8B and Devstral 1, which GGUF calls "llama". Only some of Ministral's layers slide, but
// over a window as long as its context.
static void read_mistral(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    key_only_bool(keys, NULL, "attention_bias", false);
    read_swiglu_decoder(keys, config);
    read_rope(keys, config, (RopeDefaults){0});
    bool slides[MAX_LAYERS];
    memset(slides, true, sizeof slides);
    key_layer_types(keys, "sliding_attention", config->layers, slides);
    if (memchr(slides, true, config->layers))
        config->window = read_window(keys, config, 4096);
    if (config->window && memchr(slides, false, config->layers))
        keys_fail(keys, ERROR_UNSUPPORTED,
                  "layer_types gives only some layers the window, which is not supported for Mistral");
}

// Ministral 3, Devstral 2 and Mistral Small 3, whose queries may grow with their position.
static void read_mistral3(Keys *keys, ModelConfig *config, void *own) {
    (void)own;
    if (!slice_equals(key_string(keys, NULL, "model_type", ""), "mistral")) // the text model inside a vision model
        key_only_string(keys, NULL, "model_type", "ministral3");
    config->tied = json_member(keys->root, "text_config");
    read_swiglu_decoder(keys, config);
    refuse_sliding_layers(keys, config);
    read_rope(keys, config, (RopeDefaults){.has_mscale = true});
    config->window = read_window(keys, config, 0);

    const Settings outer = look_in_rope_objects(keys);
    const char *beta_key = either_key(keys, "attention.temperature_scale", "rope.scaling_beta"); // Ollama's
    config->rope.query_scale_beta = key_float(keys, beta_key, "llama_4_scaling_beta", 0, 0, 100);
    config->rope.query_scale_context = keys->rope.original_context;
    if (config->rope.query_scale_beta && keys->rope.scaling != ROPE_YARN)
        config->rope.query_scale_context = key_count(keys, "rope.scaling.original_context_length",
                                                     "original_max_position_embeddings", REQUIRED, MAX_CONTEXT);
    keys->settings = outer;
}

static void build(Builder *b, const void *own) {
    (void)own;
    const ModelConfig *config = b->config;
    const AttentionSpec spec = {
        config->attention, &config->rope, {.window = config->window}, .interleaved_in_gguf = true};
    const Value x = embed_tokens(b, 1);
    EACH_LAYER (b, layer) {
        add(b, x, attention(b, rms_norm(b, x, ATTENTION_NORM), spec));
        add(b, x, feed_forward(b, rms_norm(b, x, FFN_NORM), ACTIVATION_SILU));
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

const Family LLAMA_FAMILY = {"llama", {"llama"}, .read = read_llama, .build = build};
const Family MISTRAL_FAMILY = {"llama", {"mistral", "ministral"}, .read = read_mistral, .build = build};
const Family MISTRAL3_FAMILY = {"mistral3", {"mistral3", "ministral3"}, .read = read_mistral3, .build = build};
