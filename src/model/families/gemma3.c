// Gemma 3. Each mixer and FFN has a norm after it as well as before, and five layers in six see only a window, with a
// RoPE of their own.
#include <math.h>
#include <string.h>

#include "model/family.h"

enum { LAYERS_OF_27B = 62, ROPE_FACTOR_WITH_VISION = 8 };

typedef struct {
    bool slides[MAX_LAYERS];
    RopeTable sliding_rope;
    float attention_scale;
} Gemma3;

// Released folders leave out whatever equals the defaults of transformers' class.
static const ModelConfig DEFAULTS = {.vocabulary = 262208,
                                     .trained_context = 131072,
                                     .norm_epsilon = 1e-6f,
                                     .tied = true,
                                     .attention = {.heads = 8, .kv_heads = 4, .head_dim = 256}};

// A GGUF's pattern is an interval or a list.
static void read_sliding_layers(Keys *keys, ModelConfig *config, bool *slides) {
    const char *key = "attention.sliding_window_pattern";
    const bool listed = key_is_gguf_list(keys, key)
                            ? key_layer_flags(keys, key, NULL, config->layers, slides)
                            : key_layer_types(keys, "sliding_attention", config->layers, slides);
    if (!listed)
        flag_all_but_every(key_count(keys, keys_in_gguf(keys) ? key : NULL, "sliding_window_pattern", 6, MAX_LAYERS),
                           config->layers, slides);
    put_layer_flags(keys, key, slides, config->layers);
    config->window = read_window(keys, config, 4096);
    if (keys_in_gguf(keys) && !key_is_set(keys, "attention.sliding_window", NULL))
        memset(slides, false, MAX_LAYERS);
    if (!memchr(slides, true, MAX_LAYERS))
        config->window = 0;
}

// No scaling applies to it: a window is never longer than it was in training.
static void read_sliding_rope(Keys *keys, const ModelConfig *config, RopeTable *table) {
    json_object *own = json_member(settings_json(&keys->settings, "rope_parameters"), "sliding_attention");
    const Settings outer = keys_look_first_in(keys, own, NULL);
    const char *theta_key = json_member(own, "rope_theta") ? "rope_theta" : "rope_local_base_freq";
    Rope rope = rope_defaults(config->trained_context);
    rope.theta = key_number(keys, either_key(keys, "rope.freq_base_swa", "rope.local.freq_base"), theta_key, rope.theta,
                            ROPE_MIN_THETA, ROPE_MAX_NUMBER);
    key_only_string(keys, NULL, "rope_type", "default");
    keys->settings = outer;
    table->rotary_dim = keys->failed ? 0 : config->rope.rotary_dim;
    rope_fill_table(&rope, NULL, table);
}

// llama.cpp's converter leaves the scale out, and only the 27B has an unusual one.
static float read_attention_scale(Keys *keys, const ModelConfig *config) {
    const int implied =
        config->layers == LAYERS_OF_27B ? config->width / config->attention.heads : config->attention.head_dim;
    const float scalar =
        key_number(keys, NULL, "query_pre_attn_scalar", keys_in_gguf(keys) ? (float)MAX(implied, 1) : 256, 1e-3f, 1e9f);
    return key_number(keys, "attention.scale", NULL, 1 / sqrtf(scalar), 1e-6f, 1e3f);
}

static void read_config(Keys *keys, ModelConfig *config, void *own) {
    Gemma3 *model = own;
    *config = DEFAULTS;
    key_only_string(keys, NULL, "hidden_activation", "gelu_pytorch_tanh");
    key_only_bool(keys, NULL, "attention_bias", false);
    key_only_bool(keys, NULL, "use_bidirectional_attention", false);
    if (!key_is_set(keys, "rope.global.freq_base", NULL)) // Ollama's first converter wrote Gemma 2's cap by mistake
        key_forbid(keys, "final_logit_softcapping", "final_logit_softcapping");
    key_forbid(keys, NULL, "attn_logit_softcapping");
    read_decoder(keys, config);
    read_dense_ffn(keys, config);
    read_heads(keys, config, 0);
    // Only Ollama's files hold the vision model, and they leave out the scaling that every size with vision has.
    const bool has_vision = key_is_set(keys, "vision.block_count", NULL);
    read_rope(keys, config, (RopeDefaults){.theta = 1e6f, .gguf_factor = has_vision ? ROPE_FACTOR_WITH_VISION : 0});
    read_sliding_layers(keys, config, model->slides);
    read_sliding_rope(keys, config, &model->sliding_rope);
    model->attention_scale = read_attention_scale(keys, config);
}

#define POST_ATTENTION_NORM TENSOR("post_attention_norm.weight", "post_attention_layernorm.weight")
#define PRE_FFN_NORM TENSOR("ffn_norm.weight", "pre_feedforward_layernorm.weight")
#define POST_FFN_NORM TENSOR("post_ffw_norm.weight", "post_feedforward_layernorm.weight")

static void build(Builder *b, const void *own) {
    const Gemma3 *model = own;
    const ModelConfig *config = b->config;
    const Value x = embed_tokens(b, sqrtf((float)config->width));
    EACH_LAYER (b, layer) {
        const bool slides = model->slides[layer];
        const AttentionSpec spec = {config->attention,
                                    slides ? &model->sliding_rope : &config->rope,
                                    {.window = slides ? config->window : 0},
                                    model->attention_scale,
                                    .normalises_heads = true};
        Value h = attention(b, rms_norm(b, x, ATTENTION_NORM), spec);
        add(b, x, rms_norm(b, h, POST_ATTENTION_NORM));
        h = feed_forward(b, rms_norm(b, x, PRE_FFN_NORM), ACTIVATION_GELU_TANH);
        add(b, x, rms_norm(b, h, POST_FFN_NORM));
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

const Family GEMMA3_FAMILY = {"gemma3", {"gemma3", "gemma3_text"}, sizeof(Gemma3), read_config,
                              build,    .centred_norms = true};
