#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

// The shortest decimal that reads back as the same double: digits × 10^exponent.
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

static bool reads_back(Decimal decimal, double real) {
    char printed[40];
    snprintf(printed, sizeof printed, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(printed, NULL) == real;
}

static Decimal round_to_decimals(double real, int decimals) {
    char printed[40];
    snprintf(printed, sizeof printed, "%.*e", decimals, real);
    Decimal decimal = {0};
    const char *at = printed;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            decimal.digits = 10 * decimal.digits + (uint64_t)(*at - '0');
    decimal.exponent = (int)strtol(at + 1, NULL, 10) - decimals;
    return decimal;
}

static Decimal shortest_decimal(Runtime *run, double real) {
    for (int decimals = 0;; decimals++) {
        runtime_spend(run, 100);
        Decimal decimal = round_to_decimals(real, decimals);
        if (reads_back(decimal, real))
            return decimal;
        decimal.digits++; // at a power of two, more reads back from above than from below
        if (reads_back(decimal, real))
            return decimal;
    }
}

static void write_float(Runtime *run, double real, TextOrigin origin) {
    static const char ZEROS[] = "0000000000000000";
    if (signbit(real) && !isnan(real))
        output_string(run, "-", origin);
    if (!isfinite(real)) {
        output_string(run, isnan(real) ? "nan" : "inf", origin);
        return;
    }
    const Decimal decimal = shortest_decimal(run, fabs(real));
    char digits[24];
    const int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    const int whole = count + decimal.exponent; // digits before the point
    if (whole > 16 || whole < -3)
        output_printf(run, origin, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, whole - 1);
    else if (whole <= 0)
        output_printf(run, origin, "0.%.*s%s", -whole, ZEROS, digits);
    else if (whole >= count)
        output_printf(run, origin, "%s%.*s.0", digits, whole - count, ZEROS);
    else
        output_printf(run, origin, "%.*s.%s", whole, digits, digits + whole);
}

static bool is_printable(int32_t point) {
    const utf8proc_category_t category = utf8proc_category(point);
    return point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void write_quoted(Runtime *run, Text text) {
    const bool prefers_double = memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length);
    const int32_t quote = prefers_double ? '"' : '\'';
    const TextOrigin overall = text_overall_origin(run, text);
    output_point(run, quote, overall);
    for (size_t at = 0; at < text.length; at = text_next(text, at)) {
        const int32_t point = text_point(text, at);
        const TextOrigin origin = text_origin(text, at);
        if (point == quote || point == '\\')
            output_printf(run, origin, "\\%c", point);
        else if (point == '\n' || point == '\r' || point == '\t')
            output_string(run, point == '\n' ? "\\n" : point == '\r' ? "\\r" : "\\t", origin);
        else if (is_printable(point))
            output_point(run, point, origin);
        else
            output_printf(run, origin, point < 0x100 ? "\\x%02x" : point < 0x10000 ? "\\u%04x" : "\\U%08x", point);
    }
    output_point(run, quote, overall);
}

static void write_list(Runtime *run, Value list) {
    const bool is_tuple = list.kind == VALUE_TUPLE;
    output_string(run, is_tuple ? "(" : "[", list.origin);
    for (size_t i = 0; i < list.list.count; i++) {
        output_string(run, i ? ", " : "", list.origin);
        value_write_repr(run, list.list.items[i]);
    }
    output_string(run, !is_tuple ? "]" : list.list.count == 1 ? ",)" : ")", list.origin);
}

static void write_dict(Runtime *run, Value dict) {
    output_string(run, dict.kind == VALUE_NAMESPACE ? "<Namespace {" : "{", dict.origin);
    for (size_t i = 0; i < dict.dict->count; i++) {
        output_string(run, i ? ", " : "", dict.origin);
        value_write_repr(run, dict.dict->entries[i].key);
        output_string(run, ": ", dict.origin);
        value_write_repr(run, dict.dict->entries[i].value);
    }
    output_string(run, dict.kind == VALUE_NAMESPACE ? "}>" : "}", dict.origin);
}

void value_write_repr(Runtime *run, Value value) {
    runtime_enter(run);
    switch (value.kind) {
    case VALUE_UNDEFINED:
        output_string(run, "Undefined", value.origin);
        break;
    case VALUE_NONE:
        output_string(run, "None", value.origin);
        break;
    case VALUE_BOOL:
        output_string(run, value.integer ? "True" : "False", value.origin);
        break;
    case VALUE_INTEGER:
        output_printf(run, value.origin, "%s%" PRIu64, value.integer < 0 ? "-" : "",
                      (uint64_t)(value.integer < 0 ? -value.integer : value.integer));
        break;
    case VALUE_BIG_INTEGER:
        output_string(run, value.text.bytes, value.origin);
        break;
    case VALUE_FLOAT:
        if (value.spelling)
            output_string(run, value.spelling, value.origin);
        else
            write_float(run, value.real, value.origin);
        break;
    case VALUE_STRING:
        write_quoted(run, value.text);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
        write_list(run, value);
        break;
    case VALUE_DICT:
    case VALUE_NAMESPACE:
        write_dict(run, value);
        break;
    default: // Python prints most of these with their address, which no prompt wants
        runtime_fail(run, "cannot print %s", value_type_name(value));
    }
    runtime_leave(run);
}

void value_write(Runtime *run, Value value) {
    if (value.kind == VALUE_STRING)
        output_text(run, value.text);
    else if (value.kind != VALUE_UNDEFINED)
        value_write_repr(run, value);
}

Text value_text(Runtime *run, Value value) {
    if (value.kind == VALUE_STRING)
        return value.text;
    const size_t start = output_position(run);
    value_write(run, value);
    return output_take(run, start);
}

Text list_join(Runtime *run, List list, Text separator) {
    const size_t start = output_position(run);
    for (size_t i = 0; i < list.count; i++) {
        if (i)
            output_text(run, separator);
        value_write(run, list.items[i]);
    }
    return output_take(run, start);
}

Value value_escape(Runtime *run, Value value) {
    static const char *const ENTITIES[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (value.markup)
        return value;
    const Text text = value_text(run, value);
    const size_t start = output_position(run);
    for (size_t at = 0; at < text.length; at++) {
        const char *entity = ENTITIES[(uint8_t)text.bytes[at]];
        if (entity)
            output_string(run, entity, text_origin(text, at));
        else
            output_text(run, text_cut(text, at, at + 1));
    }
    return (Value){.kind = VALUE_STRING, .markup = true, .text = output_take(run, start)};
}
