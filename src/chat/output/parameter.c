#include "chat/output/parameter.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "chat/output/json_mender.h"

enum { MAX_SCALAR_BYTES = 400 };

bool parameter_is_string(Slice start, unsigned types) {
    if (types == TYPE_STRING || !(types & TYPE_STRING) || start.length <= MAX_SCALAR_BYTES)
        return types == TYPE_STRING;
    const Slice head = slice_trim((Slice){start.data, MAX_SCALAR_BYTES});
    return !(types & TYPE_OBJECT && slice_starts_with(head, "{")) &&
           !(types & TYPE_ARRAY && slice_starts_with(head, "["));
}

// Qwen3.5's template prints past values as Python does, so the model writes them that way too.
static const char *constant_for(Slice text, unsigned types, bool is_checked) {
    static const struct {
        const char *json, *python;
        unsigned type;
    } CONSTANTS[] = {{"true", "True", TYPE_BOOLEAN}, {"false", "False", TYPE_BOOLEAN}, {"null", "None", TYPE_NULL}};
    for (size_t i = 0; i < COUNT_OF(CONSTANTS); i++)
        if (types & CONSTANTS[i].type &&
            (slice_equals(text, CONSTANTS[i].json) || (!is_checked && slice_equals(text, CONSTANTS[i].python))))
            return CONSTANTS[i].json;
    return NULL;
}

static unsigned type_by_start(Slice text) {
    if (slice_starts_with(text, "{") || slice_starts_with(text, "["))
        return *text.data == '{' ? TYPE_OBJECT : TYPE_ARRAY;
    return text.length && (*text.data == '-' || (*text.data >= '0' && *text.data <= '9')) ? TYPE_NUMBER : 0;
}

// Keeps what has been appended from `start` on if it is JSON.
static bool keep_if_json(Buffer *out, size_t start) {
    if (!out->failed && json_is_standard((Slice){buffer_string(out) + start, out->length - start}, &out->failed))
        return true;
    buffer_truncate(out, start);
    return false;
}

// The text is copied, since parsing and writing it would change how it is spaced.
static bool write_json(Slice text, unsigned types, Buffer *out) {
    const unsigned type = type_by_start(text) & types;
    const size_t start = out->length;
    JsonMender mender = {0};
    const size_t taken = type & (TYPE_OBJECT | TYPE_ARRAY) ? json_mender_feed(&mender, text, out) : 0;
    const bool is_json = type && !mender.has_respelled;
    json_mender_free(&mender);
    buffer_append(out, text.data + taken, text.length - taken);
    if (!is_json)
        buffer_truncate(out, start);
    return is_json && keep_if_json(out, start);
}

void parameter_write(Slice text, unsigned types, bool is_checked, Buffer *out) {
    const Slice trimmed = slice_trim(text);
    if (!(types & TYPE_STRING)) // a value of the wrong type is still best given as the model meant it
        types = TYPE_ANY;
    const char *constant = constant_for(trimmed, types, is_checked);
    if (constant) {
        buffer_append_string(out, constant);
    } else if (!write_json(trimmed, types, out)) {
        buffer_append_string(out, "\"");
        json_write_escaped(text, out);
        buffer_append_string(out, "\"");
    }
}

static bool convert_constant(Slice text, unsigned types, Buffer *out) {
    static const struct {
        const char *word, *json;
        unsigned type;
    } WORDS[] = {{"true", "true", TYPE_BOOLEAN}, {"false", "false", TYPE_BOOLEAN}, {"yes", "true", TYPE_BOOLEAN},
                 {"no", "false", TYPE_BOOLEAN},  {"null", "null", TYPE_NULL},      {"none", "null", TYPE_NULL}};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (types & WORDS[i].type && text.length == strlen(WORDS[i].word) &&
            strncasecmp(text.data, WORDS[i].word, text.length) == 0) {
            buffer_append_string(out, WORDS[i].json);
            return true;
        }
    return false;
}

// Beyond JSON, "+1", ".5" and "1." are taken. A leading zero may mean octal, and a comma a fraction or thousands, so
// neither is.
static bool convert_number(Slice text, Buffer *out) {
    const size_t start = out->length, sign = *text.data == '+' || *text.data == '-';
    const Slice digits = {text.data + sign, text.length - sign};
    if (!digits.length || *digits.data == '-' || slice_equals(digits, "."))
        return false;
    buffer_printf(out, "%s%s", *text.data == '-' ? "-" : "", *digits.data == '.' ? "0" : "");
    buffer_append(out, digits.data, digits.length);
    buffer_append_string(out, slice_ends_with(digits, ".") ? "0" : "");
    const bool is_number = json_is_number((Slice){buffer_string(out) + start, out->length - start});
    if (!is_number)
        buffer_truncate(out, start);
    return is_number;
}

// Closing brackets may be missing at the end, or be too many.
static bool convert_container(Slice text, Buffer *out) {
    const size_t start = out->length;
    JsonMender mender = {0};
    size_t taken = json_mender_feed(&mender, text, out);
    const bool is_midway = json_mender_is_midway(&mender);
    json_mender_close(&mender, out);
    while (taken < text.length &&
           (is_white_space(text.data[taken]) || text.data[taken] == '}' || text.data[taken] == ']'))
        taken++;
    if (taken == text.length && !is_midway)
        return keep_if_json(out, start);
    buffer_truncate(out, start);
    return false;
}

// The text without any quotes, code span or code fence around it.
static Slice unwrapped(Slice text) {
    const char mark = *text.data;
    size_t marks = 0;
    while ((mark == '`' || (!marks && (mark == '"' || mark == '\''))) && 2 * marks + 1 < text.length &&
           text.data[marks] == mark && text.data[text.length - 1 - marks] == mark)
        marks++;
    const Slice inner = {text.data + marks, text.length - 2 * marks};
    size_t language = 0;
    while (marks >= 3 && language < inner.length && isalnum((unsigned char)inner.data[language]))
        language++;
    const size_t skipped = language < inner.length && inner.data[language] == '\n' ? language : 0;
    return slice_trim((Slice){inner.data + skipped, inner.length - skipped});
}

static bool convert_unwrapped(Slice text, unsigned types, Buffer *out) {
    if (!text.length)
        return false;
    if (*text.data == '{' || *text.data == '[' || *text.data == '(')
        return types & (*text.data == '{' ? TYPE_OBJECT : TYPE_ARRAY) && convert_container(text, out);
    return convert_constant(text, types, out) || (types & TYPE_NUMBER && convert_number(text, out));
}

bool parameter_convert(Slice text, unsigned types, Buffer *out) {
    text = slice_trim(text);
    if (!text.length)
        return false;
    json_object *encoded = NULL; // the text may be a JSON string that holds JSON
    Error err = {0};
    const bool is_encoded = *text.data == '"' && json_parse(text.data, text.length, &encoded, &err);
    out->failed |= err.code == ERROR_MEMORY;
    const bool ok = convert_unwrapped(is_encoded ? slice_trim(json_slice(encoded)) : unwrapped(text), types, out);
    json_object_put(encoded);
    return ok;
}

bool parameter_convert_object(json_object *given, Buffer *out) {
    if (!json_object_is_type(given, json_type_object))
        return parameter_convert(json_slice(given), TYPE_OBJECT, out);
    json_write(given, out);
    return true;
}
