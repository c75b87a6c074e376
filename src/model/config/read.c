// Reads a model's configuration: what its family reads, and what is the same for all.
#include "model/config/read.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/family.h"

// Forms of weights, and of files, that no family runs.
static void refuse_variants(Keys *keys) {
    json_object *quantization = settings_json(&keys->settings, "quantization_config");
    if (quantization)
        keys_fail(keys, ERROR_UNSUPPORTED,
                  "quantised folders (quant_method %s) are not supported; use a GGUF, or the unquantised model",
                  json_member_string(quantization, "quant_method") ?: "unnamed");
    if (keys_in_gguf(keys) && gguf_has_prefix(keys->settings.gguf, "prism.hadamard."))
        keys_fail(keys, ERROR_UNSUPPORTED, "weights in a rotated basis (prism.hadamard) are not supported");
    key_forbid(keys, "decision.type", NULL);
}

static bool read_by_family(Checkpoint *checkpoint, Keys *keys) {
    const Family *family = checkpoint->family =
        keys->root ? family_of_folder(keys->root, keys->err) : family_of_gguf(keys->settings.gguf, keys->err);
    if (!family)
        return false;
    checkpoint->own = calloc(1, MAX(family->own_size, 1));
    if (!checkpoint->own)
        return FAIL_MEMORY(keys->err);
    keys->architecture = keys->settings.prefix = family->architecture;
    if (keys->writer) {
        gguf_put_string(keys->writer, "general", "architecture", family->architecture);
        gguf_put_string(keys->writer, "general", "type", "model");
    }
    ModelConfig *config = &checkpoint->config;
    refuse_variants(keys);
    family->read(keys, config, checkpoint->own);
    snprintf(config->architecture, sizeof config->architecture, "%s", family->architecture);
    checkpoint->kind = family->drafter ? CHECKPOINT_DFLASH : CHECKPOINT_MODEL;
    checkpoint->blocks = config->layers + keys->mtp_blocks;
    checkpoint->rope = keys->rope;
    return !keys->failed;
}

static bool read_json(Checkpoint *checkpoint, Keys *keys, json_object *root) {
    if (json_member(root, "transformer_layer_config") || json_member(root, "aux_hidden_state_layer_ids"))
        return FAIL(keys->err, ERROR_UNSUPPORTED,
                    "drafters in the format of the speculators package are not supported");
    keys->root = root;
    keys->settings = (Settings){.objects = {json_member(root, "text_config"), root}};
    return read_by_family(checkpoint, keys);
}

static bool read_sampling(Keys keys, RecommendedSampling *out) {
    keys_use_prefix(&keys, "general.sampling");
    out->repetition_penalty = key_float(&keys, "penalty_repeat", "repetition_penalty", -1, -1, 100);
    out->temperature = key_float(&keys, "temp", "temperature", -1, -1, 100);
    out->top_p = key_float(&keys, "top_p", "top_p", -1, -1, 1);
    out->min_p = key_float(&keys, "min_p", "min_p", -1, -1, 1);
    out->top_k = key_integer(&keys, keys_in_gguf(&keys) ? "top_k" : NULL, "top_k", -1, -1, INT_MAX);
    if (keys.writer && out->top_k >= 0)
        gguf_put_signed(keys.writer, keys.settings.prefix, "top_k", out->top_k);
    return !keys.failed;
}

static bool read_generation_file(Keys keys, const char *folder, RecommendedSampling *out) {
    char path[PATH_MAX];
    if (!path_join(path, folder, "generation_config.json", keys.err))
        return false;
    const bool exists = path_exists(path);
    json_object *root = exists ? json_read_file(path, keys.err) : NULL;
    keys.settings = (Settings){.objects = {root}};
    const bool ok = (root || !exists) && (read_sampling(keys, out) || FAIL_IN(keys.err, "%s", path));
    json_object_put(root);
    return ok;
}

static bool read_folder(Checkpoint *checkpoint, Keys *keys, const char *folder) {
    char path[PATH_MAX];
    json_object *root = path_join(path, folder, "config.json", keys->err) ? json_read_file(path, keys->err) : NULL;
    const bool ok = root && (read_json(checkpoint, keys, root) || FAIL_IN(keys->err, "%s", path)) &&
                    read_generation_file(*keys, folder, &checkpoint->sampling) &&
                    read_pooling(keys, folder, &checkpoint->config);
    json_object_put(root);
    return ok;
}

bool read_configuration(Checkpoint *checkpoint, OutlineSource source, const ConfigOverrides *overrides, Error *err) {
    Keys keys = {{.gguf = source.gguf},
                 .tensors = checkpoint->files ? &checkpoint->files->tensors : NULL,
                 .overrides = overrides,
                 .writer = source.writer,
                 .target = source.target,
                 .mtp_blocks = source.writes_mtp,
                 .err = err};
    if (source.folder)
        return read_folder(checkpoint, &keys, source.folder);
    return (source.gguf ? read_by_family(checkpoint, &keys) : read_json(checkpoint, &keys, source.config_json)) &&
           read_sampling(keys, &checkpoint->sampling) && read_pooling(&keys, NULL, &checkpoint->config);
}
