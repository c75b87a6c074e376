// Filters on one string, number or other value.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

static Value argument_or(const Call *call, int index, Value fallback) {
    return call->values[index].kind == VALUE_ABSENT ? fallback : call->values[index];
}

static Value filter_default(Runtime *run, const Call *call) {
    (void)run;
    const bool replaced = value_truth(call->values[1]) ? !value_truth(call->self) : call->self.kind == VALUE_UNDEFINED;
    return replaced ? argument_or(call, 0, value_string(text_of(""))) : call->self;
}

// The variant says whether the result is marked safe.
static Value filter_string(Runtime *run, const Call *call) {
    Value string = value_string(value_text(run, call->self));
    string.markup = call->self.markup || call->variant;
    return string;
}

static Value filter_escape(Runtime *run, const Call *call) {
    return value_escape(run, call->self);
}

static Value filter_format(Runtime *run, const Call *call) {
    Dict keywords = call->rest.keywords;
    if (keywords.count && call->rest.positional.count)
        runtime_fail(run, "format takes arguments by position or by name, not both");
    const Value operand = keywords.count ? (Value){.kind = VALUE_DICT, .dict = &keywords}
                                         : (Value){.kind = VALUE_TUPLE, .list = call->rest.positional};
    return value_string(format_percent(run, value_text(run, call->self), operand));
}

// A width in spaces, or the text itself.
static Text indentation(Runtime *run, Value width) {
    if (width.kind == VALUE_STRING)
        return width.text;
    return operator_apply(run, OPERATOR_MULTIPLY, value_string(text_of(" ")), width).text;
}

static Value filter_indent(Runtime *run, const Call *call) {
    const Text indent = indentation(run, argument_or(call, 0, value_integer(4)));
    const bool first = value_truth(call->values[1]), blank = value_truth(call->values[2]);
    Value lines = value_string(value_as_text(run, call->self));
    string_extend(run, &lines, text_of("\n")); // so that an empty last line counts
    const size_t start = output_position(run);
    for (size_t at = 0; at < lines.text.length;) {
        const bool is_first = at == 0;
        if (!is_first)
            output_string(run, "\n", text_origin(lines.text, at - 1));
        const Text line = text_line(run, lines.text, &at);
        if (is_first ? first : blank || line.length)
            output_text(run, indent);
        output_text(run, line);
    }
    return value_string(output_take(run, start));
}

static Value filter_tojson(Runtime *run, const Call *call) {
    const bool indented = value_is_given(call->values[1]);
    const Text indent = indented ? indentation(run, call->values[1]) : text_of("");
    JsonStyle style = {
        .indent = indented ? &indent : NULL,
        .item_separator = text_of(indented ? "," : ", "),
        .key_separator = text_of(": "),
        .ascii_only = value_truth(call->values[0]),
        .sort_keys = value_truth(call->values[3]),
    };
    if (value_is_given(call->values[2])) {
        const List separators = value_items(run, call->values[2]);
        if (separators.count != 2)
            runtime_fail(run, "tojson needs two separators");
        style.item_separator = value_as_text(run, separators.items[0]);
        style.key_separator = value_as_text(run, separators.items[1]);
    }
    const size_t start = output_position(run);
    value_write_json(run, call->self, &style);
    return value_string(output_take(run, start));
}

// Python's spelling of a number as C reads it: without underscores between digits, or the base's own prefix.
static const char *plain_number(Runtime *run, Text text, int base) {
    char *plain = runtime_allocate(run, text.length + 1, 1);
    size_t at = text.bytes[0] == '-' || text.bytes[0] == '+', length = at;
    plain[0] = text.bytes[0];
    const int mark = base == 2 ? 'b' : base == 8 ? 'o' : base == 16 ? 'x' : 0;
    if (at + 2 < text.length && text.bytes[at] == '0' && (text.bytes[at + 1] | 0x20) == mark)
        at += 2;
    for (; at < text.length; at++) {
        const bool is_inner = at > 0 && at + 1 < text.length;
        if (text.bytes[at] != '_' || !is_inner || !isxdigit((uint8_t)text.bytes[at + 1]) ||
            !isalnum((uint8_t)text.bytes[at - 1]))
            plain[length++] = text.bytes[at];
    }
    plain[length] = '\0';
    return plain;
}

// The number that a string spells, or VALUE_ABSENT. Base 0 reads floats only.
static Value read_number(Runtime *run, Text text, int base) {
    const TextOrigin origin = text_overall_origin(run, text);
    text = text_strip(run, text, NULL, SIDE_BOTH);
    runtime_spend(run, text.length);
    if (!text.length || memchr(text.bytes, '\0', text.length))
        return (Value){0};
    char *end = NULL;
    if (base) {
        const char *digits = plain_number(run, text, base);
        errno = 0;
        const uint64_t wrapped = strtoull(digits, &end, base);
        if (!*end && errno != ERANGE)
            return value_with_origin(value_integer(*digits == '-' ? -(Integer)(0 - wrapped) : wrapped), origin);
    }
    const char *string = plain_number(run, text, 10);
    const double real = strtod(string, &end);
    const bool whole = !*end && !strpbrk(string, "xX("); // spellings that only C has
    return whole ? value_with_origin(value_float(real), origin) : (Value){0};
}

static Value to_number(Runtime *run, Value value, int base) {
    if (value.kind == VALUE_UNDEFINED)
        value_fail_type(run, value, "a number");
    return value.kind == VALUE_STRING ? read_number(run, value.text, base) : value;
}

static Value filter_int(Runtime *run, const Call *call) {
    const int64_t base = value_as_index(run, argument_or(call, 1, value_integer(10)));
    if (base < 2 || base > 36)
        runtime_fail(run, "int takes a base from 2 to 36");
    const Value number = to_number(run, call->self, (int)base);
    const bool converts = value_is_any_number(number) && (number.kind != VALUE_FLOAT || isfinite(number.real));
    return converts ? value_truncate(run, number) : argument_or(call, 0, value_integer(0));
}

static Value filter_float(Runtime *run, const Call *call) {
    const Value number = to_number(run, call->self, 0);
    if (!value_is_any_number(number))
        return argument_or(call, 0, value_float(0));
    return value_with_origin(value_float(value_as_real(run, number)), number.origin);
}

static Value filter_abs(Runtime *run, const Call *call) {
    return value_signed(run, call->self, signbit(value_as_real(run, call->self)) ? -1 : 1);
}

static Value filter_round(Runtime *run, const Call *call) {
    enum { MOST_DECIMALS = 100 };
    const double real = value_as_real(run, call->self);
    const int64_t decimals = value_as_index(run, argument_or(call, 0, value_integer(0)));
    const Text method = value_as_text(run, argument_or(call, 1, value_string(text_of("common"))));
    if (decimals < 0 || decimals > MOST_DECIMALS)
        runtime_fail(run, "round takes 0 to %d decimals", MOST_DECIMALS);
    if (text_is(method, "ceil") || text_is(method, "floor")) {
        const double scale = pow(10, (double)decimals);
        const double whole = text_is(method, "ceil") ? ceil(real * scale) : floor(real * scale);
        return value_with_origin(value_float(whole / scale + 0.0), call->self.origin); // adding drops a zero's sign
    }
    if (!text_is(method, "common"))
        runtime_fail(run, "round's method must be common, ceil or floor");
    if (call->self.kind != VALUE_FLOAT)
        return value_truncate(run, call->self);
    const size_t start = output_position(run);
    output_printf(run, call->self.origin, "%.*f", (int)decimals, real); // rounds the exact value, as Python does
    return read_number(run, output_take(run, start), 0);
}

const Builtin SCALAR_FILTERS[] = {
    {"abs", .function = filter_abs},
    {"capitalize", builtin_change_case, .variant = CASE_CAPITALIZE},
    {"d", filter_default, .parameters = {"default_value", "boolean"}},
    {"default", filter_default, .parameters = {"default_value", "boolean"}},
    {"e", .function = filter_escape},
    {"escape", .function = filter_escape},
    {"float", filter_float, .parameters = {"default"}},
    {"format", filter_format, .variadic = true},
    {"indent", filter_indent, .parameters = {"width", "first", "blank"}},
    {"int", filter_int, .parameters = {"default", "base"}},
    {"lower", builtin_change_case, .variant = CASE_LOWER},
    {"replace", builtin_replace, {"old", "new", "count"}, .required = 2},
    {"round", filter_round, .parameters = {"precision", "method"}},
    {"safe", filter_string, .variant = true},
    {"string", filter_string, .variant = false},
    {"title", builtin_change_case, .variant = CASE_WORDS},
    {"tojson", filter_tojson, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", builtin_strip, {"chars"}, .variant = SIDE_BOTH},
    {"upper", builtin_change_case, .variant = CASE_UPPER},
    {0},
};
