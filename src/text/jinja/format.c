// Filling the fields of a format string. Widths and precisions are refused, not ignored.
#include <stdlib.h>

#include "text/jinja/print.h"

static Value argument_at(Runtime *run, List arguments, size_t index) {
    if (index >= arguments.count)
        runtime_fail(run, "too few arguments for the format string");
    return arguments.items[index];
}

static Value argument_named(Runtime *run, const Dict *arguments, Text name) {
    const Value key = value_string(name);
    const Value *found = dict_find(run, arguments, &key);
    if (!found)
        runtime_fail(run, "the format field '%.*s' is not an argument's name or position", TEXT_QUOTE(name));
    return *found;
}

static void write_conversion(Runtime *run, char conversion, Value value) {
    if (conversion == 's')
        value_write(run, value);
    else if (conversion == 'r')
        value_write_repr(run, value);
    else if (conversion == 'd')
        value_write(run, value_truncate(run, value));
    else
        runtime_fail(run, "only %%s, %%r, %%d and %%%% are supported in format strings");
}

// Python lets a lone argument go unused if it has items, since fields might have named them.
static bool may_go_unused(Value operand) {
    return operand.kind == VALUE_DICT || operand.kind == VALUE_LIST || operand.kind == VALUE_RANGE ||
           operand.kind == VALUE_UNDEFINED;
}

Text format_percent(Runtime *run, Text format, Value operand) {
    const List arguments = operand.kind == VALUE_TUPLE ? operand.list : (List){&operand, 1};
    const size_t start = output_position(run);
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        if (format.bytes[at] != '%' || text_has(format, at, text_of("%%"))) {
            output_text(run, text_cut(format, at, at + 1));
            at += format.bytes[at] == '%';
            continue;
        }
        const bool is_named = text_has(format, at, text_of("%("));
        const size_t end = is_named ? text_find(run, format, at, text_of(")")) : at; // before the conversion
        if (end >= format.length - 1)
            runtime_fail(run, "the format string ends inside a field");
        write_conversion(run, format.bytes[end + 1],
                         is_named ? argument_named(run, value_as_dict(run, operand), text_cut(format, at + 2, end))
                                  : argument_at(run, arguments, used++));
        at = end + 1;
    }
    if (used < arguments.count && !may_go_unused(operand))
        runtime_fail(run, "too many arguments for the format string");
    return output_take(run, start);
}

static Value field_value(Runtime *run, Text field, List arguments, const Dict *keywords, size_t *used) {
    if (!field.length)
        return argument_at(run, arguments, (*used)++);
    const char *name = text_terminate(run, field);
    if (strspn(name, "0123456789") == field.length)
        return argument_at(run, arguments, strtoul(name, NULL, 10));
    return argument_named(run, keywords, field);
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
