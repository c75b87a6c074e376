// Conversions between values, and growing lists and strings.
#include "text/jinja/value.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

const char *value_type_name(Value value) {
    static const char *const NAMES[] = {
        [VALUE_ABSENT] = "nothing",
        [VALUE_UNDEFINED] = "undefined",
        [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_RANGE] = "a range",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "a mapping",
        [VALUE_LOOP] = "a loop",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_FUNCTION] = "a function",
        [VALUE_MACRO] = "a macro",
        [VALUE_BIG_INTEGER] = "an integer of more than 64 bits",
    };
    return NAMES[value.kind];
}

bool value_truth(Value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INTEGER:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.text.length > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return value_count(value) > 0;
    case VALUE_DICT:
        return value.dict->count > 0;
    default:
        return true;
    }
}

Value value_checked_integer(Runtime *run, Integer integer) {
    if (integer > UINT64_MAX || -integer > UINT64_MAX)
        runtime_fail_limit(run, "bits in an integer", 64);
    return value_integer(integer);
}

Value value_truncate(Runtime *run, Value number) {
    if (number.kind == VALUE_BIG_INTEGER)
        return number;
    if (value_is_integer(number))
        return value_with_kind(number, VALUE_INTEGER);
    const double clamped = fmax(fmin(value_as_real(run, number), 0x1p65), -0x1p65);
    return value_with_origin(value_checked_integer(run, (Integer)clamped), number.origin);
}

Value value_pair(Runtime *run, Value first, Value second) {
    Value *items = runtime_allocate(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return (Value){.kind = VALUE_TUPLE, .list = {items, 2}};
}

void value_fail_type(Runtime *run, Value value, const char *wanted) {
    if (value.kind == VALUE_UNDEFINED)
        runtime_fail(run, "'%.*s' is undefined", TEXT_QUOTE(value.text));
    runtime_fail(run, "expected %s, not %s", wanted, value_type_name(value));
}

Text value_as_text(Runtime *run, Value value) {
    if (value.kind != VALUE_STRING)
        value_fail_type(run, value, "a string");
    return value.text;
}

double value_as_real(Runtime *run, Value value) {
    if (value.kind == VALUE_BIG_INTEGER)
        return strtod(value.text.bytes, NULL);
    if (!value_is_number(value))
        value_fail_type(run, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

int64_t value_as_index(Runtime *run, Value value) {
    if (!value_is_integer(value))
        value_fail_type(run, value, "an integer");
    const int64_t bound = INT64_MAX / 4;
    return (int64_t)MAX(MIN(value.integer, bound), -bound);
}

const Dict *value_as_dict(Runtime *run, Value value) {
    if (value.kind != VALUE_DICT)
        value_fail_type(run, value, "a mapping");
    return value.dict;
}

Value value_sequence(Runtime *run, Value value) {
    Value list = EMPTY_LIST;
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return list;
    case VALUE_STRING:
        for (size_t at = 0; at < value.text.length; at = text_next(value.text, at))
            list_append(run, &list, value_string(text_cut(value.text, at, text_next(value.text, at))));
        return list;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
    case VALUE_GENERATOR:
    case VALUE_DICT:
        return value;
    default:
        value_fail_type(run, value, "something to loop over");
    }
}

size_t value_count(Value sequence) {
    if (sequence.kind == VALUE_DICT)
        return sequence.dict->count;
    return sequence.kind == VALUE_RANGE ? sequence.range.count : sequence.list.count;
}

Value value_at(Value sequence, size_t index) {
    if (sequence.kind == VALUE_DICT)
        return sequence.dict->entries[index].key;
    if (sequence.kind != VALUE_RANGE)
        return sequence.list.items[index];
    return value_with_origin(value_integer(sequence.range.start + (Integer)index * sequence.range.step),
                             sequence.origin);
}

List value_items(Runtime *run, Value value) {
    const Value sequence = value_sequence(run, value);
    const size_t count = value_count(sequence);
    runtime_spend(run, count);
    if (sequence.kind != VALUE_DICT && sequence.kind != VALUE_RANGE)
        return sequence.list;
    Value *items = runtime_allocate(run, count, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = value_at(sequence, i);
    return (List){items, count};
}

size_t value_length(Runtime *run, Value value) {
    if (value.kind == VALUE_UNDEFINED)
        return 0;
    if (value.kind == VALUE_STRING)
        return text_count(run, value.text);
    if (!value_is_list(value) && value.kind != VALUE_RANGE && value.kind != VALUE_DICT)
        value_fail_type(run, value, "something with a length");
    return value_count(value);
}

// False when the value must first move to the new room that this gives it. Most values grow only once, so spare
// capacity comes with the second time.
static bool claim_room(Runtime *run, Value *value, size_t length, size_t needed) {
    Room *room = value->room;
    if (room && room->used == length && needed <= room->capacity) {
        room->used = needed;
        return true;
    }
    value->room = RUNTIME_NEW(run, Room);
    *value->room = (Room){.used = needed, .capacity = room ? needed + needed / 2 + 2 : needed};
    return false;
}

void list_extend(Runtime *run, Value *list, List more) {
    if (!more.count)
        return;
    const List old = list->list;
    Value *items = (Value *)old.items;
    if (!claim_room(run, list, old.count, old.count + more.count)) {
        runtime_spend(run, old.count);
        items = runtime_allocate(run, list->room->capacity, sizeof *items);
        if (old.count)
            memcpy(items, old.items, old.count * sizeof *items);
    }
    runtime_spend(run, more.count);
    memcpy(items + old.count, more.items, more.count * sizeof *items);
    list->list = (List){items, old.count + more.count};
}

void list_append(Runtime *run, Value *list, Value item) {
    list_extend(run, list, (List){&item, 1});
}

void string_extend(Runtime *run, Value *string, Text more) {
    const Text old = string->text;
    char *bytes = (char *)old.bytes;
    uint8_t *origins = (uint8_t *)old.origins;
    if (!claim_room(run, string, old.length, old.length + more.length)) {
        runtime_spend_bytes(run, old.length);
        bytes = runtime_allocate(run, string->room->capacity, 2);
        origins = (uint8_t *)bytes + string->room->capacity;
        text_copy(old, bytes, origins);
    }
    runtime_spend_bytes(run, more.length);
    text_copy(more, bytes + old.length, origins + old.length);
    string->text = (Text){.bytes = bytes, .origins = origins, .length = old.length + more.length};
}
