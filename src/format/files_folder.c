// Looks over a Hugging Face folder and opens its safetensors shards.
#include <limits.h>
#include <string.h>

#include "base/json.h"
#include "base/sizes.h"
#include "format/files.h"
#include "format/lfs.h"
#include "format/safetensors.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

static bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    Error ignored;
    return path_join(path, folder, name, &ignored) && path_exists(path);
}

bool files_folder_has_weights(const char *folder) {
    return folder_has(folder, "config.json") && (folder_has(folder, SINGLE_FILE) || folder_has(folder, INDEX_FILE));
}

static bool refuse_pointer(const char *folder, const char *name, Error *err) {
    char path[PATH_MAX];
    File file = {0};
    const bool ok = path_join(path, folder, name, err) && (!path_exists(path) || lfs_open_content(&file, path, err));
    file_close(&file);
    return ok;
}

bool files_check_folder(const char *folder, Error *err) {
    static const char *const TEXT_FILES[] = {
        "config.json",           "generation_config.json", INDEX_FILE,           "tokenizer.json",
        "tokenizer_config.json", "chat_template.jinja",    "chat_template.json", "modules.json"};
    if (!folder_has(folder, "config.json"))
        return FAIL(err, ERROR_BAD_FILE, "%s has no config.json and no GGUF model, so it is not a model's folder",
                    folder);
    if (folder_has(folder, "hadamard_packing.json"))
        return FAIL(err, ERROR_UNSUPPORTED, "%s: weights in a rotated basis (hadamard_packing.json) are not supported",
                    folder);
    if (folder_has(folder, "mask_embedding.pt"))
        return FAIL(err, ERROR_UNSUPPORTED, "%s: a drafter with a mask_embedding.pt runs only as a GGUF", folder);
    for (size_t i = 0; i < COUNT_OF(TEXT_FILES); i++)
        if (!refuse_pointer(folder, TEXT_FILES[i], err))
            return false;
    return true;
}

// Does nothing for a shard that is open already.
static bool open_shard(CheckpointFiles *files, const char *folder, const char *name, Error *err) {
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    for (int i = 0; i < files->shard_count; i++)
        if (strcmp(files->shards[i].path, path) == 0)
            return true;
    if (files->shard_count == MAX_MODEL_FILES)
        return FAIL(err, ERROR_LIMIT, "%s has more shards than the limit of %d", folder, MAX_MODEL_FILES);
    File *shard = &files->shards[files->shard_count++];
    return lfs_open_content(shard, path, err) && safetensors_list(shard, &files->tensors, err);
}

static bool open_listed_shards(CheckpointFiles *files, const char *folder, json_object *weight_map, Error *err) {
    if (!json_object_is_type(weight_map, json_type_object))
        return FAIL(err, ERROR_BAD_FILE, "%s: " INDEX_FILE " has no weight_map", folder);
    json_object_object_foreach (weight_map, tensor, shard) {
        const Slice name = json_slice(shard);
        if (!name.length || strchr(name.data, '/'))
            return FAIL(err, ERROR_BAD_FILE, "%s: " INDEX_FILE " names no file in the folder for %s", folder, tensor);
        if (!open_shard(files, folder, name.data, err))
            return false;
    }
    return true;
}

bool files_open_shards(CheckpointFiles *files, const char *folder, Error *err) {
    if (folder_has(folder, SINGLE_FILE))
        return open_shard(files, folder, SINGLE_FILE, err);
    if (!folder_has(folder, INDEX_FILE))
        return FAIL(err, ERROR_BAD_FILE, "%s has no " SINGLE_FILE " or " INDEX_FILE "%s", folder,
                    folder_has(folder, "pytorch_model.bin") || folder_has(folder, "pytorch_model.bin.index.json")
                        ? "; PyTorch's .bin files are not supported"
                        : "");
    char path[PATH_MAX];
    json_object *index = path_join(path, folder, INDEX_FILE, err) ? json_read_file(path, err) : NULL;
    const bool ok = index && open_listed_shards(files, folder, json_member(index, "weight_map"), err);
    json_object_put(index);
    return ok;
}
