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

bool metaspace_read_json(Metaspace *metaspace, json_object *step, Error *err) {
    const Slice replacement = json_slice(json_member(step, "replacement"));
    if (!slice_equals(replacement, METASPACE))
        return FAIL(err, ERROR_UNSUPPORTED, "Metaspace's replacement '%.*s' is not supported", QUOTED(replacement));
    metaspace->splits = json_flag(step, "split", true);
    if (metaspace->prefix == PREFIX_ALWAYS || !json_flag(step, "add_prefix_space", true))
        return true;
    return read_scheme(slice_of(json_member_string(step, "prepend_scheme") ?: "always"), &metaspace->prefix, err);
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
