// Opens a model's files, and has its family read the configuration and name the tensors.
#include "model/checkpoint.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "model/config/read.h"
#include "model/drafters/mtp.h"
#include "model/graph/weights.h"
#include "model/quantise.h"
#include "model/search.h"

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

static Builder new_builder(Checkpoint *checkpoint, Error *err) {
    return (Builder){&checkpoint->graph,
                     &checkpoint->config,
                     checkpoint->files ? &checkpoint->files->tensors : NULL,
                     .in_gguf = checkpoint->gguf,
                     .centred_norms = checkpoint->family->centred_norms,
                     .folder_root = "model.",
                     .folder_layers = checkpoint->family->folder_layers ?: "layers",
                     .layer = NO_LAYER,
                     .err = err};
}

static bool build_graph(Checkpoint *checkpoint, Error *err) {
    const Family *family = checkpoint->family;
    Builder b = new_builder(checkpoint, err);
    char root[MAX_TENSOR_NAME];
    if (checkpoint->kind == CHECKPOINT_MTP) {
        mtp_aim_builder(&b, root);
        checkpoint->config.layers = 1;
        mtp_build(&b, family->mtp);
    } else {
        if (b.tensors && find_tensor_prefix(b.tensors, family->folder_anchor ?: "embed_tokens.weight", root))
            b.folder_root = root;
        family->build(&b, checkpoint->own);
    }
    builder_finish(&b);
    if (!b.failed)
        checkpoint_count_weights(checkpoint);
    return !b.failed;
}

static bool has_tensor_like(const TensorTable *table, const char *pattern) {
    for (size_t i = 0; i < table->count; i++)
        if (fnmatch(pattern, table->tensors[i].name, 0) == 0)
            return true;
    return false;
}

typedef enum { WANT_MODEL, WANT_MTP, WANT_ANY, WANT_TO_CONVERT } Wanted;

static bool choose_kind(Checkpoint *checkpoint, Wanted wanted, Error *err) {
    const Family *family = checkpoint->family;
    const TensorTable *tensors = &checkpoint->files->tensors;
    Builder probe = new_builder(checkpoint, err);
    char root[MAX_TENSOR_NAME];
    mtp_aim_builder(&probe, root);
    checkpoint->has_mtp = family->mtp && mtp_is_stored(&probe);
    const bool lone_mtp =
        family->mtp && checkpoint->blocks > checkpoint->config.layers && !has_tensor_like(tensors, "blk.0.*");
    if (checkpoint->folder)
        checkpoint->blocks += checkpoint->has_mtp;
    if (wanted == WANT_MTP && !checkpoint->has_mtp)
        return FAIL(err, ERROR_INVALID, "holds no MTP head");
    if (lone_mtp || wanted == WANT_MTP)
        checkpoint->kind = CHECKPOINT_MTP;
    if (wanted == WANT_MODEL && checkpoint->kind != CHECKPOINT_MODEL)
        return FAIL(err, ERROR_INVALID, "holds only %s; give the model itself, and this with --model-draft",
                    lone_mtp ? "an MTP head" : "a DFlash drafter");
    return !family->drafter || family->drafter->check_tensors(tensors, err);
}

static bool may_stay_unused(const Checkpoint *checkpoint, const char *name) {
    for (const char *const *pattern = checkpoint->family->unused_tensors; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    const long block = strncmp(name, "blk.", strlen("blk.")) == 0 ? strtol(name + strlen("blk."), NULL, 10) : -1;
    return tensor_plays_no_part(name) || (block >= checkpoint->config.layers && block < checkpoint->blocks);
}

// An extra tensor usually changes the arithmetic, so running without it would give wrong text.
static bool refuse_leftovers(const Checkpoint *checkpoint, Error *err) {
    const TensorTable *table = &checkpoint->files->tensors;
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++)
        if (!stored->used && !may_stay_unused(checkpoint, stored->name))
            return FAIL(err, ERROR_UNSUPPORTED, "tensor %s has no place in this architecture as heron runs it",
                        stored->name);
    return true;
}

static bool open_gguf(Checkpoint *checkpoint, const char *path, const ConfigOverrides *overrides, Error *err) {
    CheckpointFiles *files = checkpoint->files;
    if (!files_open_gguf(files, path, err))
        return false;
    checkpoint->gguf = files->parts[0];
    return (tensor_table_index(&files->tensors, err) &&
            read_configuration(checkpoint, (OutlineSource){.gguf = checkpoint->gguf}, overrides, err)) ||
           FAIL_IN(err, "%s", path);
}

static bool open_folder(Checkpoint *checkpoint, const char *path, const ConfigOverrides *overrides, Error *err) {
    CheckpointFiles *files = checkpoint->files;
    checkpoint->folder = files->folder = strdup(path);
    if (!checkpoint->folder)
        return FAIL_MEMORY(err);
    return files_check_folder(path, err) &&
           read_configuration(checkpoint, (OutlineSource){.folder = path}, overrides, err) &&
           files_open_shards(files, path, err) &&
           (tensor_table_index(&files->tensors, err) || FAIL_IN(err, "%s", path));
}

static bool read_checkpoint(Checkpoint *checkpoint, const char *path, const ConfigOverrides *overrides, Wanted wanted,
                            Error *err) {
    checkpoint->files = calloc(1, sizeof *checkpoint->files);
    if (!checkpoint->files)
        return FAIL_MEMORY(err);
    if (!(path_is_folder(path) ? open_folder : open_gguf)(checkpoint, path, overrides, err))
        return false;
    if (!choose_kind(checkpoint, wanted, err) || !build_graph(checkpoint, err))
        return FAIL_IN(err, "%s", path);
    const bool keeps_leftovers = checkpoint->kind == CHECKPOINT_MTP || (wanted == WANT_TO_CONVERT && checkpoint->gguf);
    if (!(keeps_leftovers || refuse_leftovers(checkpoint, err)) || !set_type_name(checkpoint, err))
        return FAIL_IN(err, "%s", path);
    ModelConfig *config = &checkpoint->config;
    config->only_embeds |= config->pooling && !config->tied && !checkpoint_has_own_head(checkpoint);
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
    if (overrides_check(overrides, err) && search_for_model(path, sought, found, err) &&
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

Checkpoint *checkpoint_outline(OutlineSource source, const ConfigOverrides *overrides, Error *err) {
    Checkpoint *outline = calloc(1, sizeof *outline);
    if (!outline) {
        error_out_of_memory(err);
        return NULL;
    }
    outline->gguf = source.gguf;
    outline->folder = source.folder;
    if (read_configuration(outline, source, overrides, err) && build_graph(outline, err))
        return outline;
    checkpoint_close(outline);
    return NULL;
}

bool checkpoint_fingerprint(const Checkpoint *checkpoint, Buffer *out, Error *err) {
    buffer_append(out, &checkpoint->config, sizeof checkpoint->config);
    buffer_append(out, checkpoint->own, checkpoint->family->own_size);
    if (checkpoint->mix) // the same files then give other weights
        buffer_append_string(out, checkpoint->mix->name);
    return files_fingerprint(checkpoint->files, out, err);
}

static void close_files(CheckpointFiles *files) {
    for (int i = 0; i < files->part_count; i++)
        gguf_close(files->parts[i]);
    for (int i = 0; i < files->shard_count; i++)
        file_close(&files->shards[i]);
    tensor_table_free(&files->tensors);
    free(files->folder);
    free(files);
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    if (checkpoint->files)
        close_files(checkpoint->files);
    checkpoint_close(checkpoint->drafter);
    graph_free(&checkpoint->graph);
    free(checkpoint->own);
    free(checkpoint->name);
    free(checkpoint);
}
