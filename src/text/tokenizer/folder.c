// Reads what all kinds share from a Hugging Face folder: tokenizer.json's tokens and post-processor, and the special
// tokens that other files name.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "format/lfs.h"
#include "text/tokenizer/model.h"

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

bool json_flag(json_object *object, const char *key, bool absent) {
    json_object *value = json_member(object, key);
    return value ? json_object_get_boolean(value) : absent;
}

// Early files leave the type out, and the model's members tell it.
static const char *model_type(json_object *model) {
    const char *type = json_member_string(model, "type");
    if (type)
        return type;
    if (json_object_is_type(json_member(model, "vocab"), json_type_array))
        return "Unigram";
    return json_member(model, "max_input_chars_per_word") ? "WordPiece" : "BPE";
}

static bool choose_model(Tokenizer *tokenizer, json_object *json, Error *err) {
    const char *type = model_type(json);
    const bool byte_fallback = json_flag(json, "byte_fallback", false);
    for (const TokenizerModel *const *model = TOKENIZER_MODELS; *model; model++)
        if (strcmp(type, (*model)->hf_type) == 0 && byte_fallback == (*model)->byte_fallback)
            return tokenizer_set_model(tokenizer, *model, err);
    return FAIL(err, ERROR_UNSUPPORTED, "model '%s'%s is not supported", type,
                byte_fallback ? " with byte_fallback" : "");
}

// Tokens.

static int64_t id_of(json_object *value) {
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : NO_TOKEN;
}

static bool check_id(int64_t id, Slice text, Error *err) {
    return id != NO_TOKEN ||
           FAIL(err, ERROR_BAD_FILE, "token '%.*s' has no whole number from 0 up as its id", QUOTED(text));
}

static bool read_added_token(Tokenizer *tokenizer, int64_t id, json_object *json, bool normalized, Error *err) {
    const AddedToken token = {
        .id = id,
        .text = json_slice(json_member(json, "content")),
        .special = json_flag(json, "special", false) || json_flag(json, "control", false),
        .normalized = normalized,
        .lstrip = json_flag(json, "lstrip", false),
        .rstrip = json_flag(json, "rstrip", false),
    };
    if (json_flag(json, "single_word", false))
        return FAIL(err, ERROR_UNSUPPORTED, "single_word on added token '%.*s' is not supported", QUOTED(token.text));
    return check_id(id, token.text, err) && tokenizer_add_added(tokenizer, &token, err);
}

static bool read_added_tokens(Tokenizer *tokenizer, json_object *list, Error *err) {
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *token = json_object_array_get_idx(list, i);
        if (!read_added_token(tokenizer, id_of(json_member(token, "id")), token, json_flag(token, "normalized", false),
                              err))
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
        if (vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_UNUSED &&
            !read_added_token(tokenizer, id, token, false, err))
            return FAIL_IN(err, "with tokenizer_config.json");
    }
    return true;
}

// The model's vocabulary may repeat an added token. A marker or a control token must not become a piece by that.
static bool read_piece(Tokenizer *tokenizer, int64_t id, Slice spelling, Error *err) {
    if (!check_id(id, spelling, err))
        return false;
    if (added_find(&tokenizer->added, spelling) == id && tokenizer_kind(tokenizer, (int32_t)id) != TOKEN_TEXT)
        return true;
    return tokenizer_add_piece(tokenizer, id, spelling, tokenizer->model->decode_json, err);
}

// model.vocab maps spellings to ids, or lists [spelling, score] pairs in order of id.
static bool read_pieces(Tokenizer *tokenizer, json_object *vocab, Error *err) {
    if (json_length(vocab)) {
        for (size_t id = 0; id < json_length(vocab); id++) {
            json_object *pair = json_object_array_get_idx(vocab, id);
            if (json_length(pair) != 2)
                return FAIL(err, ERROR_BAD_FILE, "token %zu of model.vocab is not a piece with a score", id);
            if (!read_piece(tokenizer, (int64_t)id, json_slice(json_object_array_get_idx(pair, 0)), err))
                return false;
        }
        return true;
    }
    if (!json_object_is_type(vocab, json_type_object))
        return FAIL(err, ERROR_BAD_FILE, "model.vocab is missing or not an object");
    Buffer spelling = {0};
    bool ok = true;
    json_object_object_foreach (vocab, key, value) {
        buffer_truncate(&spelling, 0);
        json_key_decode(key, &spelling);
        ok = spelling.failed ? FAIL_MEMORY(err) : read_piece(tokenizer, id_of(value), slice_of_buffer(&spelling), err);
        if (!ok)
            break;
    }
    buffer_free(&spelling);
    return ok;
}

int32_t tokenizer_find_spelled(const Tokenizer *tokenizer, Slice spelling) {
    const int32_t added = added_find(&tokenizer->added, spelling);
    char bytes[MAX_TOKEN_BYTES];
    return added != NO_TOKEN ? added
                             : vocabulary_find(&tokenizer->vocabulary,
                                               (Slice){bytes, tokenizer->model->decode_json(spelling, bytes)});
}

bool read_json_merges(const Tokenizer *tokenizer, json_object *model, Merges *merges, Error *err) {
    static const char *const REFUSED[] = {"continuing_subword_prefix", "end_of_word_suffix", "dropout"};
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        if (json_flag(model, REFUSED[i], false))
            return FAIL(err, ERROR_UNSUPPORTED, "model.%s is not supported", REFUSED[i]);
    json_object *list = json_member(model, "merges");
    if (!json_object_is_type(list, json_type_array))
        return FAIL(err, ERROR_BAD_FILE, "model.merges is missing or not an array");
    if (!merges_reserve(merges, json_length(list), err))
        return false;
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *merge = json_object_array_get_idx(list, i);
        Slice left, right;
        if (json_length(merge) == 2) {
            left = json_slice(json_object_array_get_idx(merge, 0));
            right = json_slice(json_object_array_get_idx(merge, 1));
        } else if (!merges_split_line(json_slice(merge), &left, &right, err)) {
            return false;
        }
        if (!merges_add(merges, &tokenizer->added, tokenizer->model->decode_json, left, right, err))
            return false;
    }
    merges_finish(merges);
    return true;
}

// The stages around the model.

// A stage is null, one step, or a Sequence that lists stages under `list_key`.
static bool read_stage(json_object *stage, const char *list_key, StepReader *reader, void *user, Error *err) {
    if (!stage)
        return true;
    const char *type = json_slice(json_member(stage, "type")).data;
    if (strcmp(type, "Sequence") != 0)
        return reader(user, type, stage, err);
    json_object *list = json_member(stage, list_key);
    for (size_t i = 0; i < json_length(list); i++)
        if (!read_stage(json_object_array_get_idx(list, i), list_key, reader, user, err))
            return false;
    return true;
}

bool read_normalizers(json_object *root, StepReader *reader, void *user, Error *err) {
    return read_stage(json_member(root, "normalizer"), "normalizers", reader, user, err);
}

bool read_pre_tokenizers(json_object *root, StepReader *reader, void *user, Error *err) {
    return read_stage(json_member(root, "pre_tokenizer"), "pretokenizers", reader, user, err);
}

static json_object *item_of(json_object *array, size_t index) {
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

// `name` is for the message, and may be NULL.
static bool read_framing_id(const Tokenizer *tokenizer, json_object *id, const char *name, int32_t *out, Error *err) {
    if (vocabulary_kind(&tokenizer->vocabulary, id_of(id)) == TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "the post-processor's token%s%s is not in the vocabulary", name ? " " : "",
                    name ?: "");
    *out = json_object_get_int(id);
    return true;
}

// One item of a post-processor's template. The text's own place in it leaves `*out` as it was. Version 1.0 names
// a token there, and 2.0 gives its ids.
static bool read_template_item(const Tokenizer *tokenizer, json_object *step, size_t index, int32_t *out, Error *err) {
    json_object *item = item_of(json_member(step, "single"), index);
    const char *name = json_member_string(json_member(item, "SpecialToken"), "id");
    json_object *ids = json_member(name ? json_member(json_member(step, "special_tokens"), name) : item, "ids");
    return (!name && !ids) || read_framing_id(tokenizer, item_of(ids, 0), name, out, err);
}

static bool read_post_processor(void *user, const char *type, json_object *step, Error *err) {
    Tokenizer *tokenizer = user;
    if (strcmp(type, "ByteLevel") == 0) // it moves offsets and leaves ids alone
        return true;
    if (strcmp(type, "BertProcessing") == 0 || strcmp(type, "RobertaProcessing") == 0) // each token is [text, id]
        return read_framing_id(tokenizer, item_of(json_member(step, "cls"), 1), "cls", &tokenizer->bos, err) &&
               read_framing_id(tokenizer, item_of(json_member(step, "sep"), 1), "sep", &tokenizer->closing, err);
    if (strcmp(type, "TemplateProcessing") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "post-processor '%s' is not supported", type);
    const size_t items = json_length(json_member(step, "single"));
    return read_template_item(tokenizer, step, 0, &tokenizer->bos, err) &&
           (items < 2 || read_template_item(tokenizer, step, items - 1, &tokenizer->closing, err));
}

// tokenizer.json spells a word as a user writes it, and the normaliser is only known after the tokens are read.
static bool index_normalized_words(Tokenizer *tokenizer, json_object *list, Error *err) {
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *token = json_object_array_get_idx(list, i);
        const int64_t id = id_of(json_member(token, "id"));
        if (json_flag(token, "normalized", false) && vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_TEXT &&
            !tokenizer_index_word(tokenizer, (int32_t)id, json_slice(json_member(token, "content")), true, err))
            return false;
    }
    return true;
}

// Special tokens.

// The token that a setting such as eos_token names, as a string or as an object.
static int32_t named_token(const Tokenizer *tokenizer, const Settings *settings, const char *key) {
    json_object *value = json_member(settings->tokenizer_config, key) ?: json_member(settings->special_tokens_map, key);
    value = value ?: json_member(settings->role_to_token, key);
    const Slice text = json_slice(json_object_is_type(value, json_type_object) ? json_member(value, "content") : value);
    return tokenizer_find_spelled(tokenizer, text);
}

// eos_token_id is one id or a list.
static void read_stops(Tokenizer *tokenizer, json_object *config) {
    json_object *ids = json_member(config, "eos_token_id");
    tokenizer_add_stop(tokenizer, id_of(ids));
    for (size_t i = 0; i < json_length(ids); i++)
        tokenizer_add_stop(tokenizer, id_of(json_object_array_get_idx(ids, i)));
}

static void read_special_tokens(Tokenizer *tokenizer, const Settings *settings) {
    tokenizer->adds_bos = tokenizer->bos != NO_TOKEN; // so far only the post-processor can have named one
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
        choose_model(tokenizer, model, err) && read_added_tokens(tokenizer, json_member(root, "added_tokens"), err) &&
        read_further_added_tokens(tokenizer, json_member(settings->tokenizer_config, "added_tokens_decoder"), err) &&
        read_pieces(tokenizer, json_member(model, "vocab"), err) && tokenizer->model->read_json(tokenizer, root, err) &&
        index_normalized_words(tokenizer, json_member(root, "added_tokens"), err) &&
        read_stage(json_member(root, "post_processor"), "processors", read_post_processor, tokenizer, err);
    json_object_put(root);
    return ok || FAIL_IN(err, "%s", path);
}

static bool refuse_missing(const char *folder, Error *err) {
    static const char *const OTHER_FORMS[] = {"tokenizer.model", "sentencepiece.bpe.model", "vocab.txt", "vocab.json",
                                              "tekken.json"};
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(OTHER_FORMS); i++)
        if (path_join(path, folder, OTHER_FORMS[i], err) && path_exists(path))
            return FAIL(err, ERROR_UNSUPPORTED,
                        "%s has its tokenizer only as %s, and heron reads tokenizer.json; transformers writes one "
                        "with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                        folder, OTHER_FORMS[i]);
    return FAIL(err, ERROR_BAD_FILE, "%s has no tokenizer: tokenizer.json is missing", folder);
}

bool tokenizer_read_folder(Tokenizer *tokenizer, const char *folder, Error *err) {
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
