#include "model/ollama.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char text[64];
} Key;

static Key heads_key(const Settings *settings) {
    Key key;
    snprintf(key.text, sizeof key.text, "%s.attention.head_count_kv", settings->prefix);
    return key;
}

bool ollama_lists_layers(const Settings *settings, Family family) {
    const Key key = heads_key(settings);
    return family == FAMILY_QWEN35 && gguf_array_length(settings->gguf, key.text);
}

static bool set_layers(const int64_t *heads, ModelConfig *config, Error *err) {
    int64_t shared = 0;
    for (int layer = 0; layer < config->layers; layer++) {
        shared = shared ?: heads[layer];
        if (heads[layer] && heads[layer] != shared)
            return FAIL(err, ERROR_UNSUPPORTED, "layers with %" PRId64 " and %" PRId64 " KV heads are not supported",
                        shared, heads[layer]);
        config->mixers[layer] = heads[layer] ? MIXER_ATTENTION : MIXER_GDN;
    }
    if (shared < 1 || shared > MAX_HEADS)
        return FAIL(err, ERROR_BAD_FILE, "%" PRId64 " KV heads are not from 1 to %d", shared, MAX_HEADS);
    config->attention.kv_heads = (int)shared;
    return true;
}

bool ollama_read_layers(const Settings *settings, const ConfigReading *out, Error *err) {
    const Key key = heads_key(settings);
    const int layers = out->config->layers;
    int64_t *heads;
    size_t count;
    if (!gguf_integers(settings->gguf, key.text, &heads, &count, err))
        return false;
    const bool ok = count == (size_t)layers || count == (size_t)layers + out->mtp_blocks
                        ? set_layers(heads, out->config, err) || FAIL_IN(err, "%s", key.text)
                        : FAIL(err, ERROR_BAD_FILE, "%s lists %zu layers, expected %d", key.text, count, layers);
    free(heads);
    return ok;
}

const char *ollama_tensor_name(const char *name) {
    return strcmp(name, "ssm_dt.bias") == 0 ? "ssm_dt" : name;
}
