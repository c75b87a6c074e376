#include "device/shapes.h"

#include <math.h>

const char *kv_type_name(KvType type) {
    return type == KV_Q8_0 ? "q8_0" : "f16";
}

int gdn_channels(const GdnConfig *gdn) {
    return 2 * gdn->key_heads * gdn->key_dim + gdn->value_heads * gdn->value_dim;
}

size_t gdn_state_bytes(const GdnConfig *config) {
    const size_t matrices =
        (size_t)config->value_heads * gdn_key_stride(config) * ROUND_UP(config->value_dim, HEAD_ALIGNMENT);
    const size_t history = (size_t)(config->conv_taps - 1) * gdn_channels(config);
    return (matrices + ROUND_UP(history, HEAD_ALIGNMENT)) * sizeof(float);
}

GdnJournalEntry gdn_journal_entry(const GdnConfig *config) {
    const int keys = gdn_channels(config), values = keys + config->key_heads * config->key_dim;
    const int gates = values + config->value_heads * config->value_dim;
    return (GdnJournalEntry){keys, values, gates, gates + 2 * config->value_heads};
}

void rope_rotation(const RopeTable *rope, int position, float *out) {
    for (int i = 0, pairs = rope->rotary_dim / 2; i < pairs; i++) {
        const float angle = (float)position * rope->frequencies[i];
        out[i] = cosf(angle) * rope->amplitude;
        out[pairs + i] = sinf(angle) * rope->amplitude;
    }
    const int contexts_before = rope->query_scale_beta != 0 ? position / rope->query_scale_context : 0;
    out[rope->rotary_dim] = 1 + rope->query_scale_beta * log1pf((float)contexts_before);
}
