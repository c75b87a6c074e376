// Reads a tokenizer from a Hugging Face folder: tokenizer.json, and the special tokens that other files name.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "format/lfs.h"
#include "text/tokenizer/load.h"

// NULL for each that the folder lacks.
typedef struct {
    json_object *tokenizer_config, *special_tokens_map, *generation_config, *config;
    json_object *role_to_token; // from a tokenizer.json of version 2.0
} Settings;

static json_object *read_json(const char *path, Error *err) {
    File file;
    const bool has_content = lfs_open_content(&file, path, err);
    file_close(&file);
    return has_content ? json_read_file(path, err) : NULL;
}

static bool read_optional(const char *folder, const char *name, json_object **out, Error *err) {
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    if (!path_exists(path))
        return true;
    *out = read_json(path, err);
    return *out != NULL;
}

static bool is_set(json_object *object, const char *key) {
    return json_object_get_boolean(json_member(object, key)); // also a string that is not empty, or a number but 0
}

static bool check_model(json_object *model, Error *err) {
    static const char *const REFUSED[] = {"continuing_subword_prefix", "end_of_word_suffix", "dropout"};
    const char *type = json_member_string(model, "type");
    if (type && strcmp(type, "BPE") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "model '%s' is not supported, only byte-level BPE", type);
    if (is_set(model, "byte_fallback"))
        return FAIL(err, ERROR_UNSUPPORTED,
                    "SentencePiece's BPE (byte_fallback) is not supported, only byte-level BPE");
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        if (is_set(model, REFUSED[i]))
            return FAIL(err, ERROR_UNSUPPORTED, "model.%s is not supported", REFUSED[i]);
    if (!json_object_is_type(json_member(model, "vocab"), json_type_object))
        return FAIL(err, ERROR_BAD_FILE, "model.vocab is missing or not an object");
    return json_object_is_type(json_member(model, "merges"), json_type_array) ||
           FAIL(err, ERROR_BAD_FILE, "model.merges is missing or not an array");
}

static int64_t id_of(json_object *value) {
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : NO_TOKEN;
}

static bool check_id(int64_t id, Slice text, Error *err) {
    return id != NO_TOKEN ||
           FAIL(err, ERROR_BAD_FILE, "token '%.*s' has no whole number from 0 up as its id", QUOTED(text));
}

static bool read_added_token(Tokenizer *tokenizer, int64_t id, json_object *token, Error *err) {
    static const char *const REFUSED[] = {"lstrip", "rstrip", "single_word"};
    const Slice text = json_slice(json_member(token, "content"));
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        if (is_set(token, REFUSED[i]))
            return FAIL(err, ERROR_UNSUPPORTED, "%s on added token '%.*s' is not supported", REFUSED[i], QUOTED(text));
    return check_id(id, text, err) &&
           load_added_token(tokenizer, id, text, is_set(token, "special") || is_set(token, "control"), err);
}

static bool read_added_tokens(Tokenizer *tokenizer, json_object *list, Error *err) {
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *token = json_object_array_get_idx(list, i);
        if (!read_added_token(tokenizer, id_of(json_member(token, "id")), token, err))
            return false;
    }
    return true;
}

// tokenizer_config.json repeats the added tokens by id, and may have more.
static bool read_further_added_tokens(Tokenizer *tokenizer, json_object *by_id, Error *err) {
    if (!json_object_is_type(by_id, json_type_object))
        return true;
    json_object_object_foreach (by_id, key, token) {
        char *end;
        const int64_t number = strtoll(key, &end, 10), id = end == key || *end ? NO_TOKEN : number;
        if (vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_UNUSED && !read_added_token(tokenizer, id, token, err))
            return FAIL_IN(err, "with tokenizer_config.json");
    }
    return true;
}

static bool read_text_tokens(Tokenizer *tokenizer, json_object *ids, Error *err) {
    json_object_object_foreach (ids, key, value) {
        const Slice spelling = slice_of(key);
        const int64_t id = id_of(value);
        if (!check_id(id, spelling, err))
            return false;
        const bool is_added = added_find(&tokenizer->added, spelling) == id;
        if (!is_added && !vocabulary_add(&tokenizer->vocabulary, id, TOKEN_TEXT, spelling, err))
            return false;
    }
    return true;
}

static bool read_merge(Tokenizer *tokenizer, json_object *merge, Error *err) {
    if (json_length(merge) != 2)
        return load_merge_line(tokenizer, json_slice(merge), err);
    return load_merge(tokenizer, json_slice(json_object_array_get_idx(merge, 0)),
                      json_slice(json_object_array_get_idx(merge, 1)), err);
}

static bool read_merges(Tokenizer *tokenizer, json_object *model, Error *err) {
    json_object *list = json_member(model, "merges");
    bool ok = load_begin_merges(tokenizer, json_length(list), err);
    for (size_t i = 0; ok && i < json_length(list); i++)
        ok = read_merge(tokenizer, json_object_array_get_idx(list, i), err);
    tokenizer->ignores_merges = is_set(model, "ignore_merges");
    return ok;
}

// The token that a setting such as eos_token names, as a string or as an object.
static int32_t named_token(const Tokenizer *tokenizer, const Settings *settings, const char *key) {
    json_object *value = json_member(settings->tokenizer_config, key) ?: json_member(settings->special_tokens_map, key);
    value = value ?: json_member(settings->role_to_token, key);
    const Slice text = json_slice(json_object_is_type(value, json_type_object) ? json_member(value, "content") : value);
    const int32_t added = added_find(&tokenizer->added, text);
    return added != NO_TOKEN ? added : vocabulary_find_spelled(&tokenizer->vocabulary, text);
}

// eos_token_id is one id or a list.
static void read_stops(Tokenizer *tokenizer, json_object *config) {
    json_object *ids = json_member(config, "eos_token_id");
    load_stop(tokenizer, id_of(ids));
    for (size_t i = 0; i < json_length(ids); i++)
        load_stop(tokenizer, id_of(json_object_array_get_idx(ids, i)));
}

static void read_special_tokens(Tokenizer *tokenizer, const Settings *settings) {
    if (tokenizer->bos == NO_TOKEN)
        tokenizer->bos = named_token(tokenizer, settings, "bos_token");
    tokenizer->eos = named_token(tokenizer, settings, "eos_token");
    read_stops(tokenizer, settings->generation_config);
    read_stops(tokenizer, settings->config);
    read_stops(tokenizer, json_member(settings->config, "text_config"));
}

static bool read_tokenizer(Tokenizer *tokenizer, const char *path, Settings *settings, Error *err) {
    json_object *root = read_json(path, err), *model = json_member(root, "model");
    if (!root)
        return false;
    settings->role_to_token = json_object_get(json_member(root, "role_to_token"));
    const bool ok =
        check_model(model, err) && read_added_tokens(tokenizer, json_member(root, "added_tokens"), err) &&
        read_further_added_tokens(tokenizer, json_member(settings->tokenizer_config, "added_tokens_decoder"), err) &&
        read_text_tokens(tokenizer, json_member(model, "vocab"), err) && load_pipeline(tokenizer, root, err) &&
        read_merges(tokenizer, model, err);
    json_object_put(root);
    return ok || FAIL_IN(err, "%s", path);
}

static bool refuse_missing(const char *folder, Error *err) {
    char path[PATH_MAX];
    if (path_join(path, folder, "tokenizer.model", err) && path_exists(path))
        return FAIL(err, ERROR_UNSUPPORTED,
                    "%s has no tokenizer.json, and its tokenizer.model (SentencePiece) is not supported", folder);
    return FAIL(err, ERROR_BAD_FILE, "%s has no tokenizer: tokenizer.json is missing", folder);
}

bool load_from_folder(Tokenizer *tokenizer, const char *folder, Error *err) {
    char path[PATH_MAX];
    if (!path_join(path, folder, "tokenizer.json", err))
        return false;
    if (!path_exists(path))
        return refuse_missing(folder, err);
    Settings settings = {0};
    const bool ok = read_optional(folder, "tokenizer_config.json", &settings.tokenizer_config, err) &&
                    read_optional(folder, "special_tokens_map.json", &settings.special_tokens_map, err) &&
                    read_optional(folder, "generation_config.json", &settings.generation_config, err) &&
                    read_optional(folder, "config.json", &settings.config, err) &&
                    read_tokenizer(tokenizer, path, &settings, err);
    if (ok)
        read_special_tokens(tokenizer, &settings);
    json_object_put(settings.tokenizer_config);
    json_object_put(settings.special_tokens_map);
    json_object_put(settings.generation_config);
    json_object_put(settings.config);
    json_object_put(settings.role_to_token);
    return ok;
}
