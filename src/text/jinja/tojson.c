// Python's json.dumps, byte for byte: models were trained on its spacing.
#include <math.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

static void write_escape(Runtime *run, int32_t point, TextOrigin origin) {
    static const char *const SHORT[0x80] = {['"'] = "\\\"", ['\\'] = "\\\\", ['\b'] = "\\b", ['\f'] = "\\f",
                                            ['\n'] = "\\n", ['\r'] = "\\r",  ['\t'] = "\\t"};
    if (point < 0x80 && SHORT[point])
        output_string(run, SHORT[point], origin);
    else if (point < 0x10000)
        output_printf(run, origin, "\\u%04x", point);
    else
        output_printf(run, origin, "\\u%04x\\u%04x", 0xd800 + ((point - 0x10000) >> 10), 0xdc00 + (point & 0x3ff));
}

static void write_string(Runtime *run, Text text, bool ascii_only) {
    const TextOrigin overall = text_overall_origin(run, text);
    output_string(run, "\"", overall);
    size_t written = 0;
    for (size_t at = 0; at < text.length; at = text_next(text, at)) {
        const uint8_t byte = (uint8_t)text.bytes[at];
        if (byte < ' ' || byte == '"' || byte == '\\' || (ascii_only && byte > '~')) {
            output_text(run, text_cut(text, written, at));
            write_escape(run, text_point(text, at), text_origin(text, at));
            written = text_next(text, at);
        }
    }
    output_text(run, text_cut(text, written, text.length));
    output_string(run, "\"", overall);
}

static void write_scalar(Runtime *run, Value value) {
    if (value.kind == VALUE_NONE)
        output_string(run, "null", value.origin);
    else if (value.kind == VALUE_BOOL)
        output_string(run, value.integer ? "true" : "false", value.origin);
    else if (value.kind == VALUE_FLOAT && !value.spelling && !isfinite(value.real))
        output_string(run, isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity", value.origin);
    else if (value_is_any_number(value))
        value_write(run, value);
    else
        value_fail_type(run, value, "something that JSON can hold");
}

static void write_key(Runtime *run, Value key, const JsonStyle *style) {
    if (key.kind == VALUE_STRING) {
        write_string(run, key.text, style->ascii_only);
    } else {
        output_string(run, "\"", key.origin);
        write_scalar(run, key);
        output_string(run, "\"", key.origin);
    }
    output_text(run, style->key_separator);
}

static void start_line(Runtime *run, const JsonStyle *style, int level, TextOrigin origin) {
    if (!style->indent)
        return;
    output_string(run, "\n", origin);
    for (int i = 0; i < level; i++)
        output_text(run, *style->indent);
}

static void write_value(Runtime *run, Value value, const JsonStyle *style, int level);

static void write_container(Runtime *run, Value value, const JsonStyle *style, int level) {
    const bool is_object = value.kind == VALUE_DICT;
    List items = is_object ? dict_pairs(run, value.dict).list : value.list;
    if (is_object && style->sort_keys)
        items = list_sort(run, items, items, false);
    output_string(run, is_object ? "{" : "[", value.origin);
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            output_text(run, style->item_separator);
        start_line(run, style, level + 1, value.origin);
        if (is_object)
            write_key(run, value_at(items.items[i], 0), style);
        write_value(run, is_object ? value_at(items.items[i], 1) : items.items[i], style, level + 1);
    }
    if (items.count)
        start_line(run, style, level, value.origin);
    output_string(run, is_object ? "}" : "]", value.origin);
}

static void write_value(Runtime *run, Value value, const JsonStyle *style, int level) {
    runtime_enter(run);
    if (value.kind == VALUE_STRING)
        write_string(run, value.text, style->ascii_only);
    else if (value.kind == VALUE_DICT || value_is_list(value))
        write_container(run, value, style, level);
    else
        write_scalar(run, value);
    runtime_leave(run);
}

void value_write_json(Runtime *run, Value value, const JsonStyle *style) {
    write_value(run, value, style, 0);
}
