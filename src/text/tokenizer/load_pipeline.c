// Reads the stages of tokenizer.json that surround its model: normalizer, pre-tokenizer and post-processor.
#include <string.h>

#include "text/tokenizer/load.h"

typedef struct {
    Tokenizer *tokenizer;
    bool byte_level; // a ByteLevel pre-tokenizer has been seen
} Pipeline;

typedef bool StepReader(Pipeline *pipeline, const char *type, json_object *step, Error *err);

// A stage is null, one step, or a Sequence that lists stages under `list_key`.
static bool read_stage(Pipeline *pipeline, json_object *stage, const char *list_key, StepReader *reader, Error *err) {
    if (!stage)
        return true;
    const char *type = json_slice(json_member(stage, "type")).data;
    if (strcmp(type, "Sequence") != 0)
        return reader(pipeline, type, stage, err);
    json_object *list = json_member(stage, list_key);
    for (size_t i = 0; i < json_length(list); i++)
        if (!read_stage(pipeline, json_object_array_get_idx(list, i), list_key, reader, err))
            return false;
    return true;
}

static bool read_normalizer(Pipeline *pipeline, const char *type, json_object *step, Error *err) {
    (void)step;
    pipeline->tokenizer->normalizes = true;
    return strcmp(type, "NFC") == 0 || FAIL(err, ERROR_UNSUPPORTED, "normalizer '%s' is not supported, only NFC", type);
}

// Version 2.0 gives a pattern with its syntax, and may leave the usual behavior out.
static bool read_split(Splitter *splitter, json_object *step, Error *err) {
    json_object *regex = json_member(json_member(step, "pattern"), "Regex");
    const Slice pattern = json_slice(json_member(regex, "pattern") ?: regex);
    const char *syntax = json_member_string(regex, "syntax") ?: "oniguruma";
    const char *behavior = json_member_string(step, "behavior") ?: "Isolated";
    const bool is_fancy = strcmp(syntax, "fancy_regex") == 0;
    if (!pattern.length)
        return FAIL(err, ERROR_UNSUPPORTED, "a Split without a Regex pattern is not supported");
    if (!is_fancy && strcmp(syntax, "oniguruma") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "a pattern in the syntax '%s' is not supported", syntax);
    if (strcmp(behavior, "Isolated") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "Split behavior '%s' is not supported, only Isolated", behavior);
    // Isolating cuts at the same places whether inverted or not.
    return splitter_add_pass(splitter, pattern, is_fancy ? SYNTAX_FANCY_REGEX : SYNTAX_ONIGURUMA, err);
}

static bool read_byte_level(Splitter *splitter, json_object *step, Error *err) {
    if (json_object_get_boolean(json_member(step, "add_prefix_space")))
        return FAIL(err, ERROR_UNSUPPORTED, "add_prefix_space is not supported");
    json_object *use_regex = json_member(step, "use_regex"); // true in files from before the key
    return (use_regex && !json_object_get_boolean(use_regex)) ||
           splitter_add_pass(splitter, slice_of(GPT2_PATTERN), SYNTAX_ONIGURUMA, err);
}

static bool read_pre_tokenizer(Pipeline *pipeline, const char *type, json_object *step, Error *err) {
    Splitter *splitter = &pipeline->tokenizer->splitter;
    if (pipeline->byte_level) // it would see the byte alphabet, not the text
        return FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' after ByteLevel is not supported", type);
    if (strcmp(type, "Split") == 0)
        return read_split(splitter, step, err);
    if (strcmp(type, "Digits") == 0) {
        const bool alone = json_object_get_boolean(json_member(step, "individual_digits"));
        return splitter_add_pass(splitter, slice_of(alone ? DIGIT_PATTERN : DIGIT_PATTERN "+"), SYNTAX_ONIGURUMA, err);
    }
    pipeline->byte_level = strcmp(type, "ByteLevel") == 0;
    return pipeline->byte_level ? read_byte_level(splitter, step, err)
                                : FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' is not supported", type);
}

static json_object *first_of(json_object *array) {
    return json_length(array) ? json_object_array_get_idx(array, 0) : NULL;
}

// One item of a post-processor's template. The text's own place in it leaves `*out` as it was. Version 1.0 names
// a token there, and 2.0 gives its ids.
static bool read_special_token(const Tokenizer *tokenizer, json_object *step, size_t index, int32_t *out, Error *err) {
    json_object *item = json_object_array_get_idx(json_member(step, "single"), index);
    const char *name = json_member_string(json_member(item, "SpecialToken"), "id");
    json_object *ids = json_member(name ? json_member(json_member(step, "special_tokens"), name) : item, "ids");
    if (!name && !ids)
        return true;
    json_object *id = first_of(ids);
    if (!id || vocabulary_kind(&tokenizer->vocabulary, json_object_get_int64(id)) == TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "the post-processor's token%s%s is not in the vocabulary", name ? " " : "",
                    name ?: "");
    *out = json_object_get_int(id);
    return true;
}

static bool read_post_processor(Pipeline *pipeline, const char *type, json_object *step, Error *err) {
    if (strcmp(type, "ByteLevel") == 0) // it moves offsets and leaves ids alone
        return true;
    if (strcmp(type, "TemplateProcessing") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "post-processor '%s' is not supported", type);
    Tokenizer *tokenizer = pipeline->tokenizer;
    const size_t items = json_length(json_member(step, "single"));
    if (items && !read_special_token(tokenizer, step, 0, &tokenizer->bos, err))
        return false;
    tokenizer->adds_bos = tokenizer->bos != NO_TOKEN;
    return items < 2 || read_special_token(tokenizer, step, items - 1, &tokenizer->closing, err);
}

bool load_pipeline(Tokenizer *tokenizer, json_object *root, Error *err) {
    Pipeline pipeline = {.tokenizer = tokenizer};
    const bool model_maps_bytes = json_object_get_boolean(json_member(json_member(root, "model"), "byte_level")); // 2.0
    json_object *piece_normalizer = json_member(root, "piece_normalizer");
    if (piece_normalizer)
        return FAIL(err, ERROR_UNSUPPORTED, "piece normalizer '%s' is not supported",
                    json_slice(json_member(piece_normalizer, "type")).data);
    return read_stage(&pipeline, json_member(root, "normalizer"), "normalizers", read_normalizer, err) &&
           read_stage(&pipeline, json_member(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, err) &&
           (pipeline.byte_level || model_maps_bytes ||
            FAIL(err, ERROR_UNSUPPORTED, "there is no ByteLevel pre-tokenizer: only byte-level BPE is supported")) &&
           read_stage(&pipeline, json_member(root, "post_processor"), "processors", read_post_processor, err);
}
