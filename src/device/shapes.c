#include "device/shapes.h"

#include <math.h>

const char *kv_type_name(KvType type) {
    return type == KV_Q8_0 ? "q8_0" : "f16";
}

int gdn_channels(const GdnConfig *gdn) {
    return 2 * gdn->key_heads * gdn->key_dim + gdn->value_heads * gdn->value_dim;
}

void attention_rotation(const AttentionConfig *config, int position, float *out) {
    for (int i = 0, pairs = config->rotary_dim / 2; i < pairs; i++) {
        const float angle = (float)position * config->frequencies[i];
        out[i] = cosf(angle) * config->amplitude;
        out[pairs + i] = sinf(angle) * config->amplitude;
    }
}
