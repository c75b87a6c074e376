// Filling the fields of a format string. Widths and precisions are refused, not ignored.
#include <stdlib.h>

#include "text/jinja/print.h"

static Value argument_at(Runtime *run, List arguments, size_t index) {
    if (index >= arguments.count)
        runtime_fail(run, "too few arguments for the format string");
    return arguments.items[index];
}

static void write_conversion(Runtime *run, char conversion, Value value) {
    if (conversion == 's')
        value_write(run, value);
    else if (conversion == 'r')
        value_write_repr(run, value);
    else if (conversion != 'd')
        runtime_fail(run, "only %%s, %%r, %%d and %%%% are supported in format strings");
    else if (value_is_integer(value))
        value_write(run, value_with_kind(value, VALUE_INTEGER));
    else
        value_fail_type(run, value, "an integer");
}

Text format_percent(Runtime *run, Text format, List arguments) {
    const size_t start = output_position(run);
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        const bool is_field = format.bytes[at] == '%';
        if (is_field && ++at == format.length)
            runtime_fail(run, "the format string ends in %%");
        if (is_field && format.bytes[at] != '%')
            write_conversion(run, format.bytes[at], argument_at(run, arguments, used++));
        else
            output_text(run, text_cut(format, at, at + 1));
    }
    if (used < arguments.count)
        runtime_fail(run, "too many arguments for the format string");
    return output_take(run, start);
}

static Value field_value(Runtime *run, Text field, List arguments, const Dict *keywords, size_t *used) {
    if (!field.length)
        return argument_at(run, arguments, (*used)++);
    const char *name = text_terminate(run, field);
    if (strspn(name, "0123456789") == field.length)
        return argument_at(run, arguments, strtoul(name, NULL, 10));
    const Value key = value_string(field);
    const Value *found = dict_find(run, keywords, &key);
    if (!found)
        runtime_fail(run, "the format field {%.*s} is not an argument's name or position", TEXT_QUOTE(field));
    return *found;
}

Text format_braces(Runtime *run, Text format, List arguments, const Dict *keywords) {
    const size_t start = output_position(run);
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        const char byte = format.bytes[at];
        const bool is_brace = byte == '{' || byte == '}';
        if (!is_brace || (at + 1 < format.length && format.bytes[at + 1] == byte)) {
            output_text(run, text_cut(format, at, at + 1));
            at += is_brace;
            continue;
        }
        const size_t end = text_find(run, format, at + 1, text_of("}"));
        if (byte == '}' || end == TEXT_NOT_FOUND)
            runtime_fail(run, "the format string has a single '%c'", byte);
        value_write(run, field_value(run, text_cut(format, at + 1, end), arguments, keywords, &used));
        at = end;
    }
    return output_take(run, start);
}
