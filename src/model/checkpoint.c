#include "model/checkpoint.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "format/files.h"
#include "model/quantise.h"
#include "model/roles.h"

// OWNER/REPO from ".../models--OWNER--REPO/snapshots/...". False for any other path.
static bool append_hub_name(Buffer *name, const char *path) {
    const char *start = strstr(path, "models--");
    if (!start)
        return false;
    start += strlen("models--");
    const char *end = strchrnul(start, '/'), *dashes = strstr(start, "--");
    if (strncmp(end, "/snapshots/", strlen("/snapshots/")) != 0 || !dashes || dashes > end)
        return false;
    buffer_printf(name, "%.*s/%.*s", (int)(dashes - start), start, (int)(end - dashes - 2), dashes + 2);
    return true;
}

static void append_gguf_stem(Buffer *name, const char *path) {
    const char *file = basename(path), *extension = strrchr(file, '.');
    const size_t stem = files_split_stem_length(file);
    const bool plain = !file[stem] && extension && extension > file && strcasecmp(extension, ".gguf") == 0;
    buffer_append(name, file, plain ? (size_t)(extension - file) : stem);
}

static bool set_name(Checkpoint *checkpoint, const char *path, Error *err) {
    // A folder may be given as "." or with a slash at its end.
    char *resolved = checkpoint->folder ? realpath(path, NULL) : NULL;
    Buffer name = {0};
    if (!append_hub_name(&name, resolved ? resolved : path)) {
        if (checkpoint->folder)
            buffer_append_string(&name, basename(resolved ? resolved : path));
        else
            append_gguf_stem(&name, path);
    }
    free(resolved);
    checkpoint->name = name.data;
    if (name.failed)
        return FAIL_MEMORY(err);
    utf8_make_printable(checkpoint->name);
    return true;
}

// A mix of types is known by general.file_type, whose numbers are not the types' own. Otherwise the commonest type
// names the model.
static bool set_type_name(Checkpoint *checkpoint, Error *err) {
    int64_t label = 0;
    if (checkpoint->gguf && !gguf_integer(checkpoint->gguf, "general.file_type", &label, err))
        return false;
    uint32_t commonest = 0;
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++)
        if (checkpoint->parameters_by_type[type] > checkpoint->parameters_by_type[commonest])
            commonest = type;
    checkpoint->type_name = mix_label(label) ?: weight_type_info(commonest)->name;
    return true;
}

static bool read_gguf(Checkpoint *checkpoint, const char *path, ConfigReading *reading, Error *err) {
    if (!files_open_gguf(checkpoint->files, path, err))
        return false;
    checkpoint->gguf = checkpoint->files->parts[0];
    return config_from_gguf(checkpoint->gguf, reading, err) || FAIL_IN(err, "%s", path);
}

static bool read_folder(Checkpoint *checkpoint, const char *path, ConfigReading *reading, Error *err) {
    checkpoint->folder = checkpoint->files->folder = strdup(path);
    if (!checkpoint->folder)
        return FAIL_MEMORY(err);
    return files_check_folder(path, err) && config_from_folder(path, reading, err) &&
           files_open_shards(checkpoint->files, path, err);
}

typedef enum { WANT_MODEL, WANT_MTP, WANT_ANY, WANT_TO_CONVERT } Wanted;

static bool choose_kind(Checkpoint *checkpoint, Wanted wanted, const ConfigReading *reading, Error *err) {
    const TensorTable *tensors = &checkpoint->files->tensors;
    checkpoint->has_mtp = roles_find_mtp(checkpoint, tensors);
    const bool lone_mtp = reading->mtp_blocks && !tensor_table_find(tensors, "blk.0.attn_norm.weight") &&
                          !tensor_table_find(tensors, "blk.0.ffn_up.weight");
    checkpoint->kind = checkpoint->dflash.block_size    ? CHECKPOINT_DFLASH
                       : lone_mtp || wanted == WANT_MTP ? CHECKPOINT_MTP
                                                        : CHECKPOINT_MODEL;
    checkpoint->first_block = checkpoint->kind == CHECKPOINT_MTP ? checkpoint->config.layers : 0;
    checkpoint->blocks = checkpoint->config.layers + (checkpoint->gguf ? reading->mtp_blocks : checkpoint->has_mtp);
    if (wanted == WANT_MTP && !checkpoint->has_mtp)
        return FAIL(err, ERROR_INVALID, "holds no MTP head");
    return wanted != WANT_MODEL || checkpoint->kind == CHECKPOINT_MODEL ||
           FAIL(err, ERROR_INVALID, "holds only %s; give the model itself, and this with --model-draft",
                lone_mtp ? "an MTP head" : "a DFlash drafter");
}

static bool read_checkpoint(Checkpoint *checkpoint, const char *path, const ConfigOverrides *overrides, Wanted wanted,
                            Error *err) {
    ConfigReading reading = {overrides, &checkpoint->config, &checkpoint->sampling, .dflash = &checkpoint->dflash,
                             .rope = &checkpoint->rope};
    checkpoint->files = calloc(1, sizeof *checkpoint->files);
    if (!checkpoint->files)
        return FAIL_MEMORY(err);
    if (!(path_is_folder(path) ? read_folder : read_gguf)(checkpoint, path, &reading, err))
        return false;
    checkpoint->config.attention.key_type = overrides->key_type;
    checkpoint->config.attention.value_type = overrides->value_type;
    checkpoint->layers = calloc((size_t)checkpoint->config.layers, sizeof *checkpoint->layers);
    if (!checkpoint->layers)
        return FAIL_MEMORY(err);
    reading.keeps_leftovers = wanted == WANT_TO_CONVERT && checkpoint->gguf;
    TensorTable *tensors = &checkpoint->files->tensors;
    if (!tensor_table_index(tensors, err) || !choose_kind(checkpoint, wanted, &reading, err) ||
        !roles_assign(checkpoint, tensors, &reading, err) || !set_type_name(checkpoint, err))
        return FAIL_IN(err, "%s", path);
    checkpoint->config.only_embeds |= checkpoint->config.pooling && !reading.tied && !checkpoint->head.file;
    if (overrides->mix) {
        const Recipe recipe = quantise_recipe(checkpoint, overrides->mix);
        quantise_checkpoint(checkpoint, &recipe);
    }
    return set_name(checkpoint, path, err);
}

static Checkpoint *open_wanted(const char *path, const ConfigOverrides *overrides, Wanted wanted, Error *err) {
    Checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        error_out_of_memory(err);
        return NULL;
    }
    char found[PATH_MAX];
    const Sought sought = wanted == WANT_MTP ? SEEK_MTP : wanted == WANT_ANY ? SEEK_DRAFTER : SEEK_MODEL;
    if (overrides_check(overrides, err) && files_find_model(path, sought, found, err) &&
        read_checkpoint(checkpoint, found, overrides, wanted, err))
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

Checkpoint *checkpoint_open(const char *path, Error *err) {
    return checkpoint_open_with(path, &(ConfigOverrides){0}, err);
}

Checkpoint *checkpoint_open_with(const char *path, const ConfigOverrides *overrides, Error *err) {
    return open_wanted(path, overrides, WANT_MODEL, err);
}

Checkpoint *checkpoint_open_mtp(const char *path, const ConfigOverrides *overrides, Error *err) {
    return open_wanted(path, overrides, WANT_MTP, err);
}

Checkpoint *checkpoint_open_any(const char *path, const ConfigOverrides *overrides, Error *err) {
    return open_wanted(path, overrides, WANT_ANY, err);
}

Checkpoint *checkpoint_open_to_convert(const char *path, Error *err) {
    return open_wanted(path, &(ConfigOverrides){0}, WANT_TO_CONVERT, err);
}

uint64_t checkpoint_active_parameters(const Checkpoint *checkpoint) {
    const ModelConfig *config = &checkpoint->config;
    const uint64_t idle_experts = (uint64_t)config->layers * (uint64_t)(config->experts.count - config->experts.used);
    return checkpoint->parameters - idle_experts * 3 * (uint64_t)config->width * (uint64_t)config->experts.width;
}

static void close_files(CheckpointFiles *files) {
    for (int i = 0; i < files->part_count; i++)
        gguf_close(files->parts[i]);
    for (int i = 0; i < files->shard_count; i++)
        file_close(&files->shards[i]);
    tensor_table_free(&files->tensors);
    free(files->expert_starts);
    free(files->folder);
    free(files);
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    if (checkpoint->files)
        close_files(checkpoint->files);
    checkpoint_close(checkpoint->drafter);
    free(checkpoint->layers);
    free(checkpoint->name);
    free(checkpoint);
}
