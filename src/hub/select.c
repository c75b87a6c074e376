#include "hub/select.h"

#include <string.h>

#include "base/json.h"
#include "base/sizes.h"
#include "hub/gguf_tags.h"

static const char *const NEEDED_FILES[] = {"config.json", "tokenizer.json"};
static const char *const OPTIONAL_FILES[] = {
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja",    "chat_template.json",    "additional_chat_templates/tool_use.jinja",
    "modules.json",           "1_Pooling/config.json"};
static const char SINGLE_WEIGHTS[] = "model.safetensors";

static const char *missing_file(const FileList *listing) {
    for (size_t i = 0; i < COUNT_OF(NEEDED_FILES); i++)
        if (!file_list_has(listing, NEEDED_FILES[i]))
            return NEEDED_FILES[i];
    return NULL;
}

static bool add_those_listed(const FileList *listing, const char *const *paths, size_t count, FileList *files,
                             Error *err) {
    for (size_t i = 0; i < count; i++)
        if (file_list_has(listing, paths[i]) && !file_list_add(files, slice_of(paths[i]), err))
            return false;
    return true;
}

static bool select_folder(const FileList *listing, Selection *selection, Error *err) {
    selection->is_folder = true;
    selection->is_sharded = !file_list_has(listing, SINGLE_WEIGHTS);
    return add_those_listed(listing, NEEDED_FILES, COUNT_OF(NEEDED_FILES), &selection->files, err) &&
           add_those_listed(listing, OPTIONAL_FILES, COUNT_OF(OPTIONAL_FILES), &selection->files, err) &&
           file_list_add(&selection->files, slice_of(selection->is_sharded ? HUB_SHARD_INDEX : SINGLE_WEIGHTS), err);
}

bool select_model(const FileList *listing, const char *tag, Selection *selection, Error *err) {
    const bool has_weights = file_list_has(listing, SINGLE_WEIGHTS) || file_list_has(listing, HUB_SHARD_INDEX);
    const char *missing = missing_file(listing);
    if (!*tag && has_weights && !missing)
        return select_folder(listing, selection, err);
    if (gguf_tags_any(listing))
        return gguf_tags_select(listing, tag, &selection->files, err);
    if (!has_weights)
        return FAIL(err, ERROR_UNSUPPORTED, "the repository has neither a GGUF model nor %s", SINGLE_WEIGHTS);
    if (missing)
        return FAIL(err, ERROR_UNSUPPORTED, "the repository has no %s", missing);
    return FAIL(err, ERROR_INVALID, "the repository has no GGUF files to choose among; leave out ':%s'", tag);
}

static bool add_shards(const FileList *listing, json_object *weight_map, FileList *files, Error *err) {
    if (!json_object_is_type(weight_map, json_type_object) || !json_object_object_length(weight_map))
        return FAIL(err, ERROR_BAD_FILE, "%s has no weight_map", HUB_SHARD_INDEX);
    json_object_object_foreach (weight_map, tensor, value) {
        const char *shard = json_slice(value).data;
        if (file_list_has(files, shard))
            continue;
        if (!file_list_has(listing, shard))
            return FAIL(err, ERROR_BAD_FILE, "%s puts %s in '%s', which the repository lacks", HUB_SHARD_INDEX, tensor,
                        shard);
        if (!file_list_add(files, slice_of(shard), err))
            return false;
    }
    return true;
}

bool select_shards(const FileList *listing, const char *index_path, Selection *selection, Error *err) {
    json_object *index = json_read_file(index_path, err);
    const bool ok = index && add_shards(listing, json_member(index, "weight_map"), &selection->files, err);
    json_object_put(index);
    return ok;
}
