// RoPE's settings, from either kind of file to a model's table. A GGUF key's other spelling is old, or Ollama's.
#include "model/config/sections.h"

enum { ROPE_SECTIONS = 4 };

// A rope_scaling that a user added wins over rope_parameters. Where layers differ, these are the global layers'.
static void find_rope_objects(const Keys *keys, json_object *objects[2]) {
    json_object *parameters = settings_json(&keys->settings, "rope_parameters");
    objects[0] = settings_json(&keys->settings, "rope_scaling");
    objects[1] = json_member(parameters, "full_attention") ?: parameters;
}

Settings look_in_rope_objects(Keys *keys) {
    json_object *objects[2];
    find_rope_objects(keys, objects);
    return keys_look_first_in(keys, objects[0], objects[1]);
}

// A folder's type has two spellings. In a GGUF, a factor with no type is linear, and Ollama writes "" for none.
static Slice read_scaling_name(Keys *keys) {
    if (keys_in_gguf(keys)) {
        const Slice name = key_string(keys, "rope.scaling.type", NULL, "linear");
        return name.length ? name : slice_of("none");
    }
    json_object *objects[2];
    find_rope_objects(keys, objects);
    Slice name = slice_of("default");
    for (int i = 1; i >= 0; i--) {
        const Settings object = {.objects = {objects[i]}};
        if (objects[i] && !json_object_is_type(objects[i], json_type_object))
            keys_fail(keys, ERROR_BAD_FILE, "%s is not an object", i ? "rope_parameters" : "rope_scaling");
        keys->failed = keys->failed || !settings_string(&object, "type", &name, keys->err) ||
                       !settings_string(&object, "rope_type", &name, keys->err);
    }
    return name;
}

static float read_factor(Keys *keys, const char *gguf, const char *folder, float fallback) {
    return key_float(keys, gguf, folder, fallback, ROPE_MIN_FACTOR, ROPE_MAX_NUMBER);
}

// llama.cpp has a key only for the divisor's mscale, and takes the other to be 1. Ollama has keys for both.
static void read_mscale(Keys *keys, Rope *rope) {
    const char *divisor_key = either_key(keys, "rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim");
    const float mscale = key_float(keys, keys_in_gguf(keys) ? "rope.scaling.mscale" : NULL, "mscale",
                                   keys_in_gguf(keys), 0, ROPE_MAX_AMPLITUDE);
    if (mscale)
        rope->mscale_all_dim = key_float(keys, divisor_key, "mscale_all_dim", 0, 0, ROPE_MAX_AMPLITUDE);
    if (!rope->mscale_all_dim)
        return;
    rope->mscale = mscale;
    if (mscale != 1 && !rope->amplitude)
        put_float(keys, "rope.scaling.yarn_attn_factor", rope_amplitude(rope));
}

static void read_yarn(Keys *keys, Rope *rope, RopeDefaults defaults) {
    rope->original_context = key_count(keys, "rope.scaling.original_context_length", "original_max_position_embeddings",
                                       rope->original_context, MAX_CONTEXT);
    const char *fast_key = either_key(keys, "rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast");
    const char *slow_key = either_key(keys, "rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow");
    rope->beta_fast = read_factor(keys, fast_key, "beta_fast", rope->beta_fast);
    rope->beta_slow = read_factor(keys, slow_key, "beta_slow", rope->beta_slow);
    rope->amplitude =
        key_float(keys, "rope.scaling.yarn_attn_factor", "attention_factor", 0, ROPE_MIN_FACTOR, ROPE_MAX_AMPLITUDE);
    rope->truncate = key_bool(keys, "rope.scaling.yarn_truncate", "truncate", rope->truncate);
    key_float(keys, "rope.scaling.yarn_ext_factor", NULL, 1, 1, 1);
    if (defaults.has_mscale)
        read_mscale(keys, rope);
    else
        key_forbid(keys, "rope.scaling.yarn_log_multiplier", "mscale_all_dim");
}

// A GGUF holds Llama 3's scaling as a tensor, and so has no keys for it.
static void read_llama3_scaling(Keys *keys, Rope *rope) {
    rope->factor = read_factor(keys, NULL, "factor", 1);
    rope->original_context =
        key_count(keys, NULL, "original_max_position_embeddings", rope->original_context, MAX_CONTEXT);
    rope->low_frequency_factor = read_factor(keys, NULL, "low_freq_factor", rope->low_frequency_factor);
    rope->high_frequency_factor = read_factor(keys, NULL, "high_freq_factor", rope->high_frequency_factor);
    if (rope->high_frequency_factor <= rope->low_frequency_factor)
        keys_fail(keys, ERROR_BAD_FILE, "high_freq_factor must be above low_freq_factor");
}

// A user who asks for YaRN gets whatever settings for it the file has, even if it does not turn YaRN on.
static void read_scaling(Keys *keys, Rope *rope, RopeDefaults defaults) {
    const bool yarn_asked = keys->overrides->rope_scaling == ROPE_YARN;
    key_forbid(keys, "rope.scaling.attn_factor", NULL);
    if (rope->scaling == ROPE_PLAIN && !(yarn_asked && keys_in_gguf(keys)))
        return;
    if (!keys_in_gguf(keys) && !key_is_set(keys, NULL, "factor"))
        keys_fail(keys, ERROR_BAD_FILE, "the RoPE scaling's factor is missing");
    if (rope->scaling == ROPE_LLAMA3) {
        read_llama3_scaling(keys, rope);
        return;
    }
    put_string(keys, "rope.scaling.type", rope->scaling == ROPE_YARN ? "yarn" : "linear");
    rope->factor = read_factor(keys, either_key(keys, "rope.scaling.factor", "rope.scale_linear"), "factor",
                               defaults.gguf_factor ?: 1);
    if (rope->scaling == ROPE_YARN || yarn_asked)
        read_yarn(keys, rope, defaults);
}

static int read_rotary_dim(Keys *keys, int head_dim, RopeDefaults defaults) {
    const float share = key_float(keys, NULL, "partial_rotary_factor", defaults.rotary_share ?: 1, 0, 1);
    const int rotary_dim = key_count(keys, "rope.dimension_count", NULL,
                                     keys_in_gguf(keys) ? head_dim : (int)((float)head_dim * share), MAX_HEAD_DIM);
    if (rotary_dim < 2 || rotary_dim % 2 || rotary_dim > head_dim)
        keys_fail(keys, ERROR_BAD_FILE, "RoPE cannot rotate %d of a head's %d entries", rotary_dim, head_dim);
    if (!defaults.rotary_share && rotary_dim != head_dim)
        keys_fail(keys, ERROR_UNSUPPORTED, "RoPE on %d of a head's %d entries is not supported for %s", rotary_dim,
                  head_dim, keys->architecture);
    return rotary_dim;
}

// Llama 3's scaling lies under any override, as it does when a GGUF holds it as a tensor.
static bool fill_table(const Keys *keys, ModelConfig *config) {
    const Rope *trained = &keys->rope;
    Rope rope = trained->scaling == ROPE_LLAMA3 ? rope_defaults(config->trained_context) : *trained;
    rope.theta = trained->theta;
    if (!overrides_change_rope(keys->overrides, &rope, keys->err))
        return false;
    rope_fill_table(&rope, trained->scaling == ROPE_LLAMA3 ? trained : NULL, &config->rope);
    // Instructions to add YaRN to a config leave its context length as it was.
    if (rope.scaling == ROPE_YARN)
        config->trained_context =
            MAX(config->trained_context, (int)MIN((double)rope.original_context * rope.factor, MAX_CONTEXT));
    return !keys_in_gguf(keys) || !keys->tensors || rope_apply_stored_divisors(keys->tensors, &config->rope, keys->err);
}

void read_rope(Keys *keys, ModelConfig *config, RopeDefaults defaults) {
    Rope *rope = &keys->rope;
    *rope = rope_defaults(config->trained_context);
    const Slice scaling = read_scaling_name(keys);
    const Settings outer = look_in_rope_objects(keys);
    config->rope.rotary_dim = read_rotary_dim(keys, config->attention.head_dim, defaults);
    rope->theta = key_number(keys, either_key(keys, "rope.freq_base", "rope.global.freq_base"), "rope_theta",
                             defaults.theta ?: rope->theta, ROPE_MIN_THETA, ROPE_MAX_NUMBER);
    keys->failed = keys->failed || !rope_set_scaling(rope, scaling, keys->err);
    read_scaling(keys, rope, defaults);
    keys->settings = outer;
    keys->failed = keys->failed || !fill_table(keys, config);
}

void put_rope_sections(Keys *keys, ModelConfig *config) {
    const Settings outer = look_in_rope_objects(keys);
    json_object *listed = settings_json(&keys->settings, "mrope_section");
    keys->settings = outer;
    int sections[ROPE_SECTIONS] = {config->rope.rotary_dim / 2};
    for (size_t i = 0; i < MIN(json_length(listed), ROPE_SECTIONS); i++)
        sections[i] = json_object_get_int(json_object_array_get_idx(listed, i));
    put_list(keys, "rope.dimension_sections", sections, ROPE_SECTIONS);
    config->multimodal_rope = true;
}
