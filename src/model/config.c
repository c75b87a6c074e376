// What holds for a model's configuration whichever kind of file it came from.
#include "model/config.h"

#include <limits.h>
#include <string.h>

#include "base/sizes.h"
#include "model/config_readers.h"

#define WHAT_RUNS "heron runs Qwen3.5 and Qwen3, dense or with experts, and dense Qwen2.5 and Llama models"

const char *architecture_name(Family family, bool has_experts) {
    static const char *const NAMES[] = {
        [FAMILY_LLAMA] = "llama", [FAMILY_QWEN2] = "qwen2", [FAMILY_QWEN3] = "qwen3", [FAMILY_QWEN35] = "qwen35"};
    return !has_experts ? NAMES[family] : family == FAMILY_QWEN35 ? "qwen35moe" : "qwen3moe";
}

const char *config_architecture(const ModelConfig *config) {
    return architecture_name(config->family, config->experts.count);
}

int config_count_layers(const ModelConfig *config, MixerKind kind) {
    int count = 0;
    for (int layer = 0; layer < config->layers; layer++)
        count += config->mixers[layer] == kind;
    return count;
}

bool config_refuse_architecture(Slice name, Error *err) {
    return FAIL(err, ERROR_UNSUPPORTED, "architecture '%.*s' is not supported; " WHAT_RUNS, (int)name.length,
                name.data);
}

bool config_refuse_experts(const Settings *settings, const char *count_key, Error *err) {
    int experts = 0;
    return settings_integer(settings, count_key, 0, INT_MAX, &experts, err) &&
           (!experts || FAIL(err, ERROR_UNSUPPORTED,
                             "a mixture of %d experts is not supported in this architecture; " WHAT_RUNS, experts));
}

void config_alternate_mixers(ModelConfig *config, int interval) {
    for (int layer = 0; layer < config->layers; layer++)
        config->mixers[layer] = (layer + 1) % interval ? MIXER_GDN : MIXER_ATTENTION;
}

bool config_set_rope(const Rope *trained, const ConfigReading *out, Error *err) {
    Rope rope = trained->scaling == ROPE_LLAMA3 ? rope_defaults(out->config->trained_context) : *trained;
    rope.theta = trained->theta;
    *out->rope = *trained;
    return overrides_change_rope(out->overrides, &rope, err) && rope_apply(trained, &rope, out->config, err);
}

bool config_read_sampling(const Settings *settings, RecommendedSampling *out, Error *err) {
    *out = (RecommendedSampling){.temperature = -1, .top_p = -1, .min_p = -1, .repetition_penalty = -1, .top_k = -1};
    return settings_float(settings, settings->gguf ? "penalty_repeat" : "repetition_penalty", -1, 100,
                          &out->repetition_penalty, err) &&
           settings_float(settings, settings->gguf ? "temp" : "temperature", -1, 100, &out->temperature, err) &&
           settings_float(settings, "top_p", -1, 1, &out->top_p, err) &&
           settings_float(settings, "min_p", -1, 1, &out->min_p, err) &&
           settings_integer(settings, "top_k", -1, INT_MAX, &out->top_k, err);
}

static bool check_attention(const AttentionConfig *attention, int rotary_dim, Family family, Error *err) {
    if (attention->heads % attention->kv_heads)
        return FAIL(err, ERROR_BAD_FILE, "%d attention heads cannot share %d KV heads evenly", attention->heads,
                    attention->kv_heads);
    if (rotary_dim < 2 || rotary_dim % 2 || rotary_dim > attention->head_dim)
        return FAIL(err, ERROR_BAD_FILE, "RoPE cannot rotate %d of a head's %d entries", rotary_dim,
                    attention->head_dim);
    if (family != FAMILY_QWEN35 && rotary_dim != attention->head_dim)
        return FAIL(err, ERROR_UNSUPPORTED, "RoPE on %d of a head's %d entries is not supported for %s", rotary_dim,
                    attention->head_dim, architecture_name(family, false));
    const int width = ((attention->gated ? 2 : 1) * attention->heads + 2 * attention->kv_heads) * attention->head_dim;
    return width <= MAX_WIDTH ||
           FAIL(err, ERROR_LIMIT, "the attention heads are %d wide in all; the limit is %d", width, MAX_WIDTH);
}

static bool check_gdn(const GdnConfig *gdn, Error *err) {
    if (gdn->value_heads % gdn->key_heads)
        return FAIL(err, ERROR_BAD_FILE, "%d GDN value heads cannot share %d key heads evenly", gdn->value_heads,
                    gdn->key_heads);
    const int width = gdn_channels(gdn) + gdn->value_heads * (gdn->value_dim + 2);
    return width <= MAX_WIDTH ||
           FAIL(err, ERROR_LIMIT, "the GDN heads are %d wide in all; the limit is %d", width, MAX_WIDTH);
}

static bool check_experts(const ModelConfig *config, Error *err) {
    const ExpertsConfig *experts = &config->experts;
    const int widths[] = {config->width, experts->width, config->ffn_width};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        if (widths[i] % EXPERT_ALIGNMENT)
            return FAIL(err, ERROR_UNSUPPORTED, "a mixture of experts needs widths that are multiples of %d, not %d",
                        EXPERT_ALIGNMENT, widths[i]);
    return experts->used <= experts->count ||
           FAIL(err, ERROR_BAD_FILE, "a token cannot use %d of %d experts", experts->used, experts->count);
}

bool config_check(const ModelConfig *config, Error *err) {
    return check_attention(&config->attention, config->rope.rotary_dim, config->family, err) &&
           (!config->experts.count || check_experts(config, err)) &&
           (!config_count_layers(config, MIXER_GDN) || check_gdn(&config->gdn, err));
}
