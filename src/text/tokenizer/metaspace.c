#include "text/tokenizer/metaspace.h"

#include <string.h>

#include "base/sizes.h"

enum { METASPACE_BYTES = sizeof METASPACE - 1 };

// As tokenizer.json and GGUF name them.
static const char *const SCHEMES[] = {[PREFIX_NEVER] = "never", [PREFIX_FIRST] = "first", [PREFIX_MISSING] = "always"};

size_t metaspace_decode(Slice spelling, char *out) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; length++) {
        if (spelling.data[at] == ' ' || length == MAX_TOKEN_BYTES) // normalised text has no plain space to match
            return 0;
        const bool is_space =
            spelling.length - at >= METASPACE_BYTES && memcmp(spelling.data + at, METASPACE, METASPACE_BYTES) == 0;
        out[length] = is_space ? ' ' : spelling.data[at];
        at += is_space ? METASPACE_BYTES : 1;
    }
    return length;
}

static void append_replaced(Slice text, const char *from, const char *to, Buffer *out) {
    for (const char *found; (found = memmem(text.data, text.length, from, strlen(from)));) {
        const size_t before = (size_t)(found - text.data);
        buffer_append(out, text.data, before);
        buffer_append_string(out, to);
        text = (Slice){found + strlen(from), text.length - before - strlen(from)};
    }
    buffer_append(out, text.data, text.length);
}

void metaspace_spell(Slice bytes, Buffer *out) {
    append_replaced(bytes, " ", METASPACE, out);
}

void metaspace_append(Slice text, Buffer *out) {
    append_replaced(text, METASPACE, " ", out);
}

static bool read_scheme(Slice name, SpacePrefix *out, Error *err) {
    for (size_t i = 0; i < COUNT_OF(SCHEMES); i++)
        if (slice_equals(name, SCHEMES[i])) {
            *out = (SpacePrefix)i;
            return true;
        }
    return FAIL(err, ERROR_UNSUPPORTED, "prepend_scheme '%.*s' is not supported", QUOTED(name));
}

// `scheme_key` differs between the versions of tokenizer.json.
static bool read_metaspace_step(Metaspace *metaspace, json_object *step, const char *scheme_key, Error *err) {
    const Slice replacement = json_slice(json_member(step, "replacement"));
    if (!slice_equals(replacement, METASPACE))
        return FAIL(err, ERROR_UNSUPPORTED, "Metaspace's replacement '%.*s' is not supported", QUOTED(replacement));
    metaspace->maps_spaces = true;
    if (metaspace->prefix == PREFIX_ALWAYS || !json_flag(step, "add_prefix_space", true))
        return true;
    return read_scheme(slice_of(json_member_string(step, scheme_key) ?: "always"), &metaspace->prefix, err);
}

// Version 2.0 has a Metaspace as a stage of its own, and its splitting as a pre-tokenizer.
static bool read_piece_normalizer(Metaspace *metaspace, json_object *step, Error *err) {
    const char *type = json_slice(json_member(step, "type")).data;
    const char *spaces = json_member_string(step, "whitespace_match") ?: "only_space";
    metaspace->maps_white_space = strcmp(spaces, "any_unicode") == 0;
    if (strcmp(type, "Metaspace") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "piece normalizer '%s' is not supported", type);
    if (!metaspace->maps_white_space && strcmp(spaces, "only_space") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "whitespace_match '%s' is not supported", spaces);
    return read_metaspace_step(metaspace, step, "prepend", err);
}

static bool read_split(Metaspace *metaspace, json_object *step, Error *err) {
    const Slice pattern = json_slice(json_member(json_member(step, "pattern"), "String"));
    const bool starts_words =
        slice_equals(pattern, METASPACE) && slice_equals(json_slice(json_member(step, "behavior")), "MergedWithNext");
    const bool is_idle = slice_equals(pattern, " "); // no space is left to split at
    metaspace->splits |= starts_words;
    return (metaspace->maps_spaces && !json_flag(step, "invert", false) && (starts_words || is_idle)) ||
           FAIL(err, ERROR_UNSUPPORTED, "this Split is not supported, only one before each U+2581");
}

static bool read_pre_tokenizer(void *user, const char *type, json_object *step, Error *err) {
    Metaspace *metaspace = user;
    if (strcmp(type, "Split") == 0)
        return read_split(metaspace, step, err);
    if (strcmp(type, "Metaspace") == 0) {
        metaspace->splits = json_flag(step, "split", true);
        return read_metaspace_step(metaspace, step, "prepend_scheme", err);
    }
    metaspace->maps_white_space = true;
    return strcmp(type, "WhitespaceSplit") == 0 ||
           FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' is not supported, only Metaspace", type);
}

bool metaspace_read_json(Metaspace *metaspace, json_object *root, Error *err) {
    json_object *piece_normalizer = json_member(root, "piece_normalizer");
    if ((piece_normalizer && !read_piece_normalizer(metaspace, piece_normalizer, err)) ||
        !read_pre_tokenizers(root, read_pre_tokenizer, metaspace, err))
        return false;
    if (!metaspace->maps_spaces)
        return FAIL(err, ERROR_UNSUPPORTED, "this model is supported only with a step that turns spaces into U+2581");
    metaspace->splits |= metaspace->maps_white_space;
    return !metaspace->maps_white_space || metaspace->prefix == PREFIX_MISSING ||
           FAIL(err, ERROR_UNSUPPORTED, "WhitespaceSplit is supported only with the prepend_scheme 'always'");
}

bool metaspace_read_gguf(Metaspace *metaspace, const Gguf *gguf, bool adds_prefix, Error *err) {
    Slice scheme = {0};
    if (!gguf_bool(gguf, KEY("add_space_prefix"), &adds_prefix, err) ||
        !gguf_string(gguf, KEY("metaspace.prepend_scheme"), &scheme, err))
        return false;
    metaspace->prefix = adds_prefix ? PREFIX_ALWAYS : PREFIX_NEVER;
    return !adds_prefix || !scheme.length || read_scheme(scheme, &metaspace->prefix, err);
}

void metaspace_finish(Metaspace *metaspace, Tokenizer *tokenizer) {
    tokenizer->prefixes_space = metaspace->prefix != PREFIX_NEVER;
    for (int id = 0; !metaspace->splits && id < tokenizer_size(tokenizer); id++) {
        const Slice bytes = tokenizer_bytes(tokenizer, id);
        for (size_t i = 1; i < bytes.length; i++)
            metaspace->joins_space[(uint8_t)bytes.data[i - 1]] |= bytes.data[i] == ' ';
    }
}

void metaspace_save(const Metaspace *metaspace, GgufWriter *writer) {
    gguf_put_string(writer, KEY_PREFIX, "pre", "default");
    gguf_put_bool(writer, KEY_PREFIX, "add_space_prefix", metaspace->prefix != PREFIX_NEVER);
    if (metaspace->prefix == PREFIX_FIRST || metaspace->prefix == PREFIX_MISSING)
        gguf_put_string(writer, KEY_PREFIX, "metaspace.prepend_scheme", SCHEMES[metaspace->prefix]);
}

bool metaspace_encode(const Metaspace *metaspace, Encoder *encoder, Slice text, StretchEncoder *encode, Error *err) {
    const bool wants_prefix =
        metaspace->prefix == PREFIX_MISSING || (metaspace->prefix == PREFIX_FIRST && encoder->at_start);
    bool lacks_prefix = wants_prefix && text.data[0] != ' ';
    for (size_t start = 0, end; start < text.length && !token_list_overflows(encoder->out); start = end) {
        for (end = start + 1; end < text.length; end++)
            if (text.data[end] == ' ' && !metaspace->joins_space[(uint8_t)text.data[end - 1]])
                break;
        Slice part = {text.data + start, end - start};
        if (lacks_prefix) {
            Buffer *prefixed = &encoder->text_scratch;
            buffer_truncate(prefixed, 0);
            buffer_append_string(prefixed, " ");
            buffer_append(prefixed, part.data, part.length);
            if (prefixed->failed)
                return FAIL_MEMORY(err);
            part = slice_of_buffer(prefixed);
            lacks_prefix = false;
        }
        if (!encode(encoder, part, err))
            return false;
    }
    return true;
}
