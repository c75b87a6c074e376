#include "hub/select.h"

#include <limits.h>

#include "base/file.h"
#include "base/json.h"
#include "base/sizes.h"
#include "hub/gguf_tags.h"
#include "model/family.h"

#define CONFIG "config.json"
#define TOKENIZER "tokenizer.json"
#define SINGLE_WEIGHTS "model.safetensors"
#define SHARD_INDEX "model.safetensors.index.json"

// The last two mark a folder that the loader must refuse, and would run wrongly without them.
static const char *const TEXT_FILES[] = {CONFIG,
                                         TOKENIZER,
                                         "generation_config.json",
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "additional_chat_templates/tool_use.jinja",
                                         "modules.json",
                                         "1_Pooling/config.json",
                                         "hadamard_packing.json",
                                         "mask_embedding.pt"};

static bool select_folder(const FileList *listing, Selection *selection, Error *err) {
    selection->is_folder = true;
    for (size_t i = 0; i < COUNT_OF(TEXT_FILES); i++)
        if (file_list_has(listing, TEXT_FILES[i]) && !file_list_add(&selection->files, slice_of(TEXT_FILES[i]), err))
            return false;
    return file_list_has(listing, SINGLE_WEIGHTS) || file_list_add(&selection->files, slice_of(SHARD_INDEX), err);
}

static bool select_any_drafter(const FileList *listing, const char *tag, FileList *files, Error *err) {
    return gguf_tags_select_drafter(listing, tag, HUB_MTP, files, err) &&
           (files->count || gguf_tags_select_drafter(listing, tag, HUB_DFLASH, files, err));
}

bool select_files(const FileList *listing, const HubName *name, Selection *selection, Error *err) {
    const char *tag = name->tag;
    if (name->part != HUB_MODEL)
        return gguf_tags_select_drafter(listing, tag, name->part, &selection->files, err);
    const bool has_weights = file_list_has(listing, SINGLE_WEIGHTS) || file_list_has(listing, SHARD_INDEX);
    const bool has_config = file_list_has(listing, CONFIG), has_gguf = gguf_tags_any(listing);
    if (!*tag && has_weights && has_config && (file_list_has(listing, TOKENIZER) || !has_gguf))
        return select_folder(listing, selection, err);
    if (has_gguf || (gguf_tags_is_gguf(tag) && file_list_has(listing, tag)))
        return gguf_tags_select(listing, tag, &selection->files, err);
    if (!has_weights)
        return select_any_drafter(listing, tag, &selection->files, err) &&
               (selection->files.count ||
                FAIL(err, ERROR_UNSUPPORTED, "the repository has neither a GGUF model nor " SINGLE_WEIGHTS));
    if (!has_config)
        return FAIL(err, ERROR_UNSUPPORTED, "the repository has no " CONFIG);
    return FAIL(err, ERROR_INVALID, "the repository has no GGUF files to choose among; leave out ':%s'", tag);
}

static bool add_shards(const FileList *listing, json_object *weight_map, FileList *files, Error *err) {
    if (!json_object_is_type(weight_map, json_type_object) || !json_object_object_length(weight_map))
        return FAIL(err, ERROR_BAD_FILE, "%s has no weight_map", SHARD_INDEX);
    json_object_object_foreach (weight_map, tensor, value) {
        const char *shard = json_slice(value).data;
        if (file_list_has(files, shard))
            continue;
        if (!file_list_has(listing, shard))
            return FAIL(err, ERROR_BAD_FILE, "%s puts %s in '%s', which the repository lacks", SHARD_INDEX, tensor,
                        shard);
        if (!file_list_add(files, slice_of(shard), err))
            return false;
    }
    return true;
}

// A drafter uses its target's.
static bool check_tokenizer(const FileList *listing, const char *snapshot, Error *err) {
    if (file_list_has(listing, TOKENIZER))
        return true;
    char path[PATH_MAX];
    json_object *config = path_join(path, snapshot, CONFIG, err) ? json_read_file(path, err) : NULL;
    const Family *family = family_of_folder(config, err);
    json_object_put(config);
    return (family && family->drafter) || FAIL(err, ERROR_UNSUPPORTED, "the repository has no " TOKENIZER);
}

bool select_weights(const FileList *listing, const char *snapshot, Selection *selection, Error *err) {
    if (!check_tokenizer(listing, snapshot, err))
        return false;
    if (file_list_has(listing, SINGLE_WEIGHTS))
        return file_list_add(&selection->files, slice_of(SINGLE_WEIGHTS), err);
    char path[PATH_MAX];
    json_object *index = path_join(path, snapshot, SHARD_INDEX, err) ? json_read_file(path, err) : NULL;
    const bool ok = index && add_shards(listing, json_member(index, "weight_map"), &selection->files, err);
    json_object_put(index);
    return ok;
}
