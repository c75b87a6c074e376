#include <inttypes.h>
#include <math.h>

#include "base/json.h"

void json_write_escaped(Slice text, Buffer *out) {
    static const char SHORT_ESCAPES[] = {['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r',
                                         ['\t'] = 't', ['"'] = '"',  ['\\'] = '\\'};
    const char *written = text.length ? text.data : "", *end = written + text.length;
    for (const char *at = written; at < end; at++) {
        const uint8_t byte = (uint8_t)*at;
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        buffer_append(out, written, (size_t)(at - written));
        if (SHORT_ESCAPES[byte])
            buffer_append(out, (char[]){'\\', SHORT_ESCAPES[byte]}, 2);
        else
            buffer_append(out, (char[]){'\\', 'u', '0', '0', byte < 16 ? '0' : '1', "0123456789abcdef"[byte % 16]}, 6);
        written = at + 1;
    }
    buffer_append(out, written, (size_t)(end - written));
}

static void write_string(Slice text, Buffer *out) {
    buffer_append_string(out, "\"");
    json_write_escaped(text, out);
    buffer_append_string(out, "\"");
}

static void write_array(json_object *array, Buffer *out) {
    buffer_append_string(out, "[");
    for (size_t i = 0; i < json_length(array); i++) {
        buffer_append_string(out, i ? "," : "");
        json_write(json_object_array_get_idx(array, i), out);
    }
    buffer_append_string(out, "]");
}

static void write_object(json_object *object, Buffer *out) {
    Buffer name = {0};
    const char *separator = "";
    buffer_append_string(out, "{");
    json_object_object_foreach (object, key, value) {
        buffer_append_string(out, separator);
        separator = ",";
        buffer_truncate(&name, 0);
        json_key_decode(key, &name);
        write_string(slice_of_buffer(&name), out);
        buffer_append_string(out, ":");
        json_write(value, out);
    }
    buffer_append_string(out, "}");
    out->failed |= name.failed;
    buffer_free(&name);
}

static void write_double(json_object *number, Buffer *out) {
    const char *spelling = json_object_get_userdata(number);
    if (spelling || !isfinite(json_object_get_double(number)))
        buffer_append_string(out, spelling ?: "null");
    else
        buffer_printf(out, "%.17g", json_object_get_double(number));
}

void json_write(json_object *value, Buffer *out) {
    switch (json_object_get_type(value)) {
    case json_type_null:
        buffer_append_string(out, "null");
        break;
    case json_type_boolean:
        buffer_append_string(out, json_object_get_boolean(value) ? "true" : "false");
        break;
    case json_type_int: // each getter clamps what only the other can hold
        if (json_object_get_int64(value) < 0)
            buffer_printf(out, "%" PRId64, json_object_get_int64(value));
        else
            buffer_printf(out, "%" PRIu64, json_object_get_uint64(value));
        break;
    case json_type_double:
        write_double(value, out);
        break;
    case json_type_string:
        write_string(json_slice(value), out);
        break;
    case json_type_array:
        write_array(value, out);
        break;
    case json_type_object:
        write_object(value, out);
        break;
    }
}
