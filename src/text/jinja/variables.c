// Recording a caller's variables, and turning the record into values that borrow its text.
#include <stdlib.h>

#include "text/jinja/interpreter.h"

typedef enum { ENTRY_TEXT, ENTRY_MIXED, ENTRY_JSON, ENTRY_BOOL, ENTRY_LIST, ENTRY_OBJECT, ENTRY_END } EntryKind;

typedef struct JinjaEntry {
    EntryKind kind;
    TextOrigin origin;
    const char *key;
    union {
        Slice text;
        const JinjaOutput *mixed;
        json_object *json;
        bool truth;
    };
} Entry;

static void record(JinjaVariables *variables, Entry entry) {
    if (ARRAY_RESERVE(variables->entries, variables->capacity, variables->count + 1))
        variables->entries[variables->count++] = entry;
    else
        variables->failed = true;
}

void jinja_put_text(JinjaVariables *variables, const char *key, Slice text, TextOrigin origin) {
    record(variables, (Entry){.kind = ENTRY_TEXT, .origin = origin, .key = key, .text = text});
}

void jinja_put_mixed(JinjaVariables *variables, const char *key, const JinjaOutput *text) {
    record(variables, (Entry){.kind = ENTRY_MIXED, .key = key, .mixed = text});
}

void jinja_put_json(JinjaVariables *variables, const char *key, json_object *json, TextOrigin origin) {
    record(variables, (Entry){.kind = ENTRY_JSON, .origin = origin, .key = key, .json = json});
}

void jinja_put_bool(JinjaVariables *variables, const char *key, bool value) {
    record(variables, (Entry){.kind = ENTRY_BOOL, .key = key, .truth = value});
}

void jinja_begin_list(JinjaVariables *variables, const char *key) {
    record(variables, (Entry){.kind = ENTRY_LIST, .key = key});
}

void jinja_begin_object(JinjaVariables *variables, const char *key) {
    record(variables, (Entry){.kind = ENTRY_OBJECT, .key = key});
}

void jinja_end(JinjaVariables *variables) {
    record(variables, (Entry){.kind = ENTRY_END});
}

void jinja_variables_free(JinjaVariables *variables) {
    free(variables->entries);
    *variables = (JinjaVariables){0};
}

static Value borrow(Slice text, TextOrigin origin) {
    return value_string((Text){.bytes = text.length ? text.data : "", .length = text.length, .origin = origin});
}

static Value borrow_mixed(const JinjaOutput *mixed) {
    return value_string(
        (Text){buffer_string(&mixed->text), (const uint8_t *)mixed->origins.data, mixed->text.length, ORIGIN_USER});
}

static Value convert_json(Runtime *run, json_object *json, TextOrigin origin);

static Value convert_array(Runtime *run, json_object *array, TextOrigin origin) {
    const size_t count = json_length(array);
    Value *items = runtime_allocate(run, count, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = convert_json(run, json_object_array_get_idx(array, i), origin);
    return (Value){.kind = VALUE_LIST, .list = {items, count}};
}

static Value convert_key(Runtime *run, const char *key, TextOrigin origin) {
    if (!strstr(key, JSON_NUL_IN_KEY))
        return borrow(slice_of(key), origin);
    const size_t start = output_position(run);
    for (const char *nul; (nul = strstr(key, JSON_NUL_IN_KEY)); key = nul + strlen(JSON_NUL_IN_KEY)) {
        output_text(run, borrow((Slice){key, (size_t)(nul - key)}, origin).text);
        output_point(run, 0, origin);
    }
    output_string(run, key, origin);
    return value_string(output_take(run, start));
}

static Value convert_object(Runtime *run, json_object *object, TextOrigin origin) {
    const Value dict = dict_new(run);
    json_object_object_foreach (object, key, member)
        dict_set(run, dict.dict, convert_key(run, key, origin), convert_json(run, member, origin));
    return dict;
}

static Value convert_json(Runtime *run, json_object *json, TextOrigin origin) {
    runtime_enter(run);
    Value value = NONE;
    switch (json_object_get_type(json)) {
    case json_type_null:
        break;
    case json_type_boolean:
        value = value_bool(json_object_get_boolean(json));
        break;
    case json_type_int: // each getter clamps what only the other can hold
        value = value_integer(json_object_get_int64(json) < 0 ? (Integer)json_object_get_int64(json)
                                                              : (Integer)json_object_get_uint64(json));
        break;
    case json_type_double:
        value = json_big_integer(json).length
                    ? value_with_kind(borrow(json_big_integer(json), origin), VALUE_BIG_INTEGER)
                    : (Value){VALUE_FLOAT, .real = json_object_get_double(json), .spelling = json_long_spelling(json)};
        break;
    case json_type_string:
        value = borrow(json_slice(json), origin);
        break;
    case json_type_array:
        value = convert_array(run, json, origin);
        break;
    case json_type_object:
        value = convert_object(run, json, origin);
        break;
    }
    runtime_leave(run);
    return value_with_origin(value, origin);
}

// Fills `container` from the entries at `*at`, up to and past its end.
static Value convert_members(Runtime *run, const JinjaVariables *variables, size_t *at, Value container) {
    while (*at < variables->count) {
        const Entry *entry = &variables->entries[(*at)++];
        Value value;
        if (entry->kind == ENTRY_END)
            break;
        if (entry->kind == ENTRY_TEXT)
            value = borrow(entry->text, entry->origin);
        else if (entry->kind == ENTRY_MIXED)
            value = borrow_mixed(entry->mixed);
        else if (entry->kind == ENTRY_JSON)
            value = convert_json(run, entry->json, entry->origin);
        else if (entry->kind == ENTRY_BOOL)
            value = value_bool(entry->truth);
        else
            value = convert_members(run, variables, at, entry->kind == ENTRY_LIST ? EMPTY_LIST : dict_new(run));
        if (container.kind == VALUE_LIST)
            list_append(run, &container, value);
        else
            dict_set(run, container.dict, value_string(text_of(entry->key)), value);
    }
    return container;
}

Dict variables_convert(Runtime *run, const JinjaVariables *variables) {
    if (variables->failed)
        runtime_fail_memory(run);
    size_t at = 0;
    return *convert_members(run, variables, &at, dict_new(run)).dict;
}
