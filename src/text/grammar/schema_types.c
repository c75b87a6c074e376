#include "text/grammar/schema_types.h"

#include <math.h>

#include "base/sizes.h"

// References may go round in circles, and branch as they do.
enum { MAX_STEPS = 20000, MAX_DEPTH = 64 };

static const struct {
    const char *name;
    unsigned types;
} TYPE_NAMES[] = {{"string", TYPE_STRING}, {"object", TYPE_OBJECT}, {"integer", TYPE_INTEGER},
                  {"number", TYPE_NUMBER}, {"array", TYPE_ARRAY},   {"boolean", TYPE_BOOLEAN},
                  {"null", TYPE_NULL}};

unsigned json_type_of(json_object *value) {
    static const unsigned TYPES[] = {[json_type_null] = TYPE_NULL,   [json_type_boolean] = TYPE_BOOLEAN,
                                     [json_type_int] = TYPE_INTEGER, [json_type_object] = TYPE_OBJECT,
                                     [json_type_array] = TYPE_ARRAY, [json_type_string] = TYPE_STRING};
    if (!json_object_is_type(value, json_type_double))
        return TYPES[json_object_get_type(value)];
    if (json_big_integer(value).length)
        return TYPE_INTEGER;
    const double number = json_object_get_double(value);
    return !isfinite(number) ? 0 : number == floor(number) ? TYPE_INTEGER : TYPE_FRACTION;
}

unsigned json_type_named(Slice name) {
    for (size_t i = 0; i < COUNT_OF(TYPE_NAMES); i++)
        if (slice_equals(name, TYPE_NAMES[i].name))
            return TYPE_NAMES[i].types;
    return 0;
}

// In a walk, no types at all mean that a schema is silent.
typedef struct {
    SchemaReferences *references;
    const PathStep *end;
    MemberTypes found;
    int depth;
} Walk;

// What a schema's own keywords say of the value at the rest of the path.
static unsigned own_types(Walk *walk, json_object *schema, const PathStep *rest);

static unsigned both(unsigned a, unsigned b) {
    return a && b ? a & b : a | b;
}

static unsigned walk_schema(Walk *walk, json_object *schema, const PathStep *rest) {
    if (!schema)
        return 0;
    if (++walk->found.steps > MAX_STEPS || walk->depth == MAX_DEPTH)
        return TYPE_ANY;
    walk->depth++;
    walk->found.steps += json_slice(json_member(schema, "$ref")).length / 64;
    json_object *target = schema_references_follow(walk->references, schema);
    unsigned types = both(own_types(walk, schema, rest), walk_schema(walk, target, rest));
    json_object *all = json_member(schema, "allOf");
    for (size_t i = 0; i < json_length(all); i++)
        types = both(types, walk_schema(walk, json_object_array_get_idx(all, i), rest));
    json_object *const lists[] = {json_member(schema, "anyOf"), json_member(schema, "oneOf")};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        unsigned any = 0;
        for (size_t i = 0; i < json_length(lists[list]); i++)
            any |= walk_schema(walk, json_object_array_get_idx(lists[list], i), rest);
        types = both(types, any);
    }
    walk->depth--;
    return types;
}

static unsigned types_of_value(Walk *walk, json_object *schema) {
    json_object *type = json_member(schema, "type"), *listed = json_member(schema, "enum"), *constant;
    unsigned named = json_type_named(json_slice(type)), given = 0;
    for (size_t i = 0; i < json_length(type); i++)
        named |= json_type_named(json_slice(json_object_array_get_idx(type, i)));
    if (named && json_object_get_boolean(json_member(schema, "nullable")))
        named |= TYPE_NULL;
    for (size_t i = 0; i < json_length(listed); i++)
        given |= json_type_of(json_object_array_get_idx(listed, i));
    if (json_object_object_get_ex(schema, "const", &constant))
        given = json_type_of(constant);
    walk->found.steps += json_length(listed) / 16;
    return both(named, given) ?: TYPE_ANY;
}

static json_object *item_schema(json_object *schema, size_t index) {
    json_object *items = json_member(schema, "items");
    const bool is_tuple = json_type_of(items) == TYPE_ARRAY;
    json_object *tuple = is_tuple ? items : json_member(schema, "prefixItems");
    return index < json_length(tuple) ? json_object_array_get_idx(tuple, index)
           : is_tuple                 ? json_member(schema, "additionalItems")
                                      : items;
}

static unsigned own_types(Walk *walk, json_object *schema, const PathStep *rest) {
    if (rest == walk->end)
        return types_of_value(walk, schema);
    json_object *inner =
        rest->key ? json_member(json_member(schema, "properties"), rest->key) : item_schema(schema, rest->index);
    walk->found.is_listed |= inner != NULL;
    json_object *others = json_member(schema, "additionalProperties");
    if (!inner && rest->key && json_type_of(others) == TYPE_OBJECT && !json_member(schema, "patternProperties"))
        inner = others;
    return walk_schema(walk, inner, rest + 1);
}

MemberTypes schema_member_types(SchemaReferences *references, const PathStep *path, size_t length) {
    Walk walk = {references, path + length, .depth = 0};
    const unsigned types = walk_schema(&walk, references->root, path);
    walk.found.types = types ?: TYPE_ANY;
    return walk.found;
}
