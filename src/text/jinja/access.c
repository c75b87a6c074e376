// Attributes, items and slices. A dot looks for a method first and an item second; brackets do the reverse.
#include "base/sizes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"

static Value bind_method(Runtime *run, const Builtin *method, Value self) {
    if (!method->function)
        return value_undefined(text_of(method->name));
    Value *bound = RUNTIME_NEW(run, Value);
    *bound = self;
    return (Value){.kind = VALUE_FUNCTION, .function = {method, bound}};
}

Value value_attribute(Runtime *run, Value value, Text name) {
    if (value.kind == VALUE_UNDEFINED)
        value_fail_type(run, value, "a value");
    const Builtin *method = builtin_method(value.kind, name);
    if (method)
        return bind_method(run, method, value);
    if (value.kind == VALUE_LOOP)
        return loop_attribute(run, value.loop, name);
    const Value key = value_string(name);
    const bool has_members = value.kind == VALUE_DICT || value.kind == VALUE_NAMESPACE;
    const Value *member = has_members ? dict_find(run, value.dict, &key) : NULL;
    return member ? *member : value_undefined(name);
}

static bool is_indexed(Value value) {
    return value_is_list(value) || value.kind == VALUE_RANGE || value.kind == VALUE_STRING;
}

static Value item_at(Runtime *run, Value value, int64_t index) {
    if (index < 0)
        index += (int64_t)value_length(run, value);
    if (index < 0)
        return (Value){0};
    if (value.kind != VALUE_STRING)
        return (size_t)index < value_count(value) ? value_at(value, (size_t)index) : (Value){0};
    const size_t at = text_skip(run, value.text, 0, (size_t)index);
    return at < value.text.length ? value_string(text_cut(value.text, at, text_next(value.text, at))) : (Value){0};
}

Value value_item(Runtime *run, Value value, Value key) {
    if (value.kind == VALUE_UNDEFINED)
        value_fail_type(run, value, "a value");
    if (value.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT) {
        const Value *member = dict_find(run, value.dict, &key);
        if (member)
            return *member;
    }
    if (key.kind == VALUE_STRING)
        return value_attribute(run, value, key.text);
    if (!value_is_integer(key))
        return value_undefined(text_of("item"));
    const Value item = is_indexed(value) ? item_at(run, value, value_as_index(run, key)) : (Value){0};
    if (item.kind != VALUE_ABSENT)
        return item;
    const size_t start = output_position(run);
    output_string(run, "item ", ORIGIN_TEMPLATE);
    value_write(run, key);
    return value_undefined(output_take(run, start));
}

// Counts a negative bound from the end, and keeps it within [lowest, lowest + length].
static int64_t slice_bound(Runtime *run, Value bound, int64_t length, int64_t lowest, int64_t fallback) {
    if (!value_is_given(bound))
        return fallback;
    const int64_t index = value_as_index(run, bound);
    return index < 0 ? MAX(index + length, lowest) : MIN(index, lowest + length);
}

static Value pick_every(Runtime *run, Value value, int64_t first, int64_t end, int64_t stride) {
    const Value sequence = value_sequence(run, value);
    Value picked = {.kind = value.kind == VALUE_TUPLE ? VALUE_TUPLE : VALUE_LIST};
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride)
        list_append(run, &picked, value_at(sequence, (size_t)i));
    return value.kind == VALUE_STRING ? value_string(list_join(run, picked.list, text_of(""))) : picked;
}

Value value_slice(Runtime *run, Value value, Value start, Value stop, Value step) {
    if (!is_indexed(value))
        value_fail_type(run, value, "a string or list to slice");
    const int64_t length = (int64_t)value_length(run, value);
    const int64_t stride = value_is_given(step) ? value_as_index(run, step) : 1;
    if (stride == 0)
        runtime_fail(run, "a slice's step cannot be zero");
    const int64_t lowest = stride > 0 ? 0 : -1;
    const int64_t first = slice_bound(run, start, length, lowest, stride > 0 ? 0 : length - 1);
    const int64_t end = slice_bound(run, stop, length, lowest, stride > 0 ? length : -1);
    if (stride != 1 || value.kind == VALUE_RANGE)
        return pick_every(run, value, first, end, stride);
    const size_t count = (size_t)MAX(end - first, 0);
    if (value.kind != VALUE_STRING)
        return (Value){.kind = value.kind, .list = {count ? value.list.items + first : NULL, count}};
    const size_t at = text_skip(run, value.text, 0, (size_t)first);
    return value_string(text_cut(value.text, at, text_skip(run, value.text, at, count)));
}
