#include "chat/parameter.h"

#include "base/sizes.h"
#include "chat/json_mender.h"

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

// The text is copied, since parsing and writing it would change how numbers are spelled.
static bool write_json(Slice text, unsigned types, Buffer *out) {
    const unsigned type = type_by_start(text) & types;
    const size_t start = out->length;
    JsonMender mender = {0};
    const size_t taken = type & (TYPE_OBJECT | TYPE_ARRAY) ? json_mender_feed(&mender, text, out) : 0;
    json_mender_free(&mender);
    buffer_append(out, text.data + taken, text.length - taken);
    if (type && !out->failed && json_is_standard((Slice){out->data + start, out->length - start}, &out->failed))
        return true;
    buffer_truncate(out, start);
    return false;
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
