#include "chat/parameter.h"

#include "base/sizes.h"

enum { MAX_VISITS = 256, MAX_SCALAR_BYTES = 400 };

// References may go round in circles, and branch as they do.
typedef struct {
    json_object *root;
    int visits;
} Walk;

static json_object *follow(const Walk *walk, json_object *schema) {
    const char *reference = json_member_string(schema, "$ref");
    json_object *target = NULL;
    return reference && *reference == '#' && json_pointer_get(walk->root, reference + 1, &target) == 0 ? target : NULL;
}

static json_object *find_property(Walk *walk, json_object *schema, const char *key) {
    static const char *const LISTS[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || walk->visits++ >= MAX_VISITS)
        return NULL;
    json_object *found =
        json_member(json_member(schema, "properties"), key) ?: find_property(walk, follow(walk, schema), key);
    for (size_t list = 0; list < COUNT_OF(LISTS); list++) {
        json_object *branches = json_member(schema, LISTS[list]);
        for (size_t i = 0; !found && i < json_length(branches); i++)
            found = find_property(walk, json_object_array_get_idx(branches, i), key);
    }
    return found;
}

json_object *parameter_find(json_object *parameters, const char *key) {
    return find_property(&(Walk){parameters, 0}, parameters, key);
}

static unsigned type_of_value(Walk *walk, json_object *value) {
    static const unsigned TYPES[] = {
        [json_type_null] = TYPE_NULL,     [json_type_boolean] = TYPE_BOOLEAN, [json_type_double] = TYPE_NUMBER,
        [json_type_int] = TYPE_NUMBER,    [json_type_object] = TYPE_OBJECT,   [json_type_array] = TYPE_ARRAY,
        [json_type_string] = TYPE_STRING,
    };
    (void)walk;
    return TYPES[json_object_get_type(value)];
}

static unsigned type_of_name(Walk *walk, json_object *name) {
    static const char *const NAMES[] = {"string", "number", "boolean", "null", "object", "array"};
    (void)walk;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (slice_equals(json_slice(name), NAMES[i]))
            return 1U << i;
    return slice_equals(json_slice(name), "integer") ? TYPE_NUMBER : TYPE_ANY;
}

// Anything, if there is no list.
static unsigned any_of(Walk *walk, json_object *list, unsigned (*type_of)(Walk *walk, json_object *item)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_length(list); i++)
        types |= type_of(walk, json_object_array_get_idx(list, i));
    return types ?: TYPE_ANY;
}

static unsigned types_of_schema(Walk *walk, json_object *schema) {
    if (!schema || walk->visits++ >= MAX_VISITS)
        return TYPE_ANY;
    json_object *type = json_member(schema, "type"), *all = json_member(schema, "allOf"), *constant;
    unsigned types = type_of_name(walk, type) & any_of(walk, type, type_of_name) &
                     any_of(walk, json_member(schema, "enum"), type_of_value) &
                     any_of(walk, json_member(schema, "anyOf"), types_of_schema) &
                     any_of(walk, json_member(schema, "oneOf"), types_of_schema) &
                     types_of_schema(walk, follow(walk, schema));
    if (json_object_object_get_ex(schema, "const", &constant))
        types &= type_of_value(walk, constant);
    for (size_t i = 0; i < json_length(all); i++)
        types &= types_of_schema(walk, json_object_array_get_idx(all, i));
    return types | (json_object_get_boolean(json_member(schema, "nullable")) ? TYPE_NULL : 0);
}

unsigned parameter_types(json_object *parameters, const char *key) {
    json_object *schema = parameter_find(parameters, key) ?: json_member(parameters, "additionalProperties");
    return types_of_schema(&(Walk){parameters, 0}, schema) ?: TYPE_ANY;
}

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

static bool write_container(Slice text, unsigned types, bool is_checked, Buffer *out) {
    json_object *value;
    Error err = {0};
    const bool fits = json_parse(text.data, text.length, &value, &err) &&
                      types & type_of_value(NULL, value) & (TYPE_OBJECT | TYPE_ARRAY);
    if (fits && is_checked)
        buffer_append(out, text.data, text.length);
    else if (fits)
        json_write(value, out); // the parser is lenient here too
    out->failed |= err.code == ERROR_MEMORY;
    json_object_put(value);
    return fits;
}

void parameter_write(Slice text, unsigned types, bool is_checked, Buffer *out) {
    const Slice trimmed = slice_trim(text);
    if (!(types & TYPE_STRING)) // a value of the wrong type is still best given as the model meant it
        types = TYPE_ANY;
    const char *constant = constant_for(trimmed, types, is_checked);
    if (constant) {
        buffer_append_string(out, constant);
    } else if (types & TYPE_NUMBER && json_is_number(trimmed)) {
        buffer_append(out, trimmed.data, trimmed.length);
    } else if (!write_container(trimmed, types, is_checked, out)) {
        buffer_append_string(out, "\"");
        json_write_escaped(text, out);
        buffer_append_string(out, "\"");
    }
}
