#include "text/grammar/schema_types.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
    const double number = json_object_get_double(value);
    return !isfinite(number) ? 0 : number == floor(number) ? TYPE_INTEGER : TYPE_FRACTION;
}

unsigned json_type_named(Slice name) {
    for (size_t i = 0; i < COUNT_OF(TYPE_NAMES); i++)
        if (slice_equals(name, TYPE_NAMES[i].name))
            return TYPE_NAMES[i].types;
    return 0;
}

// The pointer is in a URI's fragment.
json_object *schema_resolve(json_object *root, const char *reference, bool *failed) {
    if (*reference != '#')
        return NULL;
    Buffer pointer = {0};
    for (const char *c = reference + 1; *c; c++) {
        char byte = *c;
        if (byte == '%' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            c += 2;
        }
        buffer_append(&pointer, &byte, 1);
    }
    json_object *target = NULL;
    if (json_pointer_get(root, buffer_string(&pointer), &target) != 0)
        target = NULL;
    *failed |= pointer.failed;
    buffer_free(&pointer);
    return target;
}

// In a walk, no types at all mean that a schema is silent.
typedef struct {
    json_object *root;
    const char *key;
    MemberTypes found;
    int depth;
} Walk;

// What a schema's own keywords say.
typedef unsigned OwnTypes(Walk *walk, json_object *schema);

static unsigned both(unsigned a, unsigned b) {
    return a && b ? a & b : a | b;
}

static unsigned walk_schema(Walk *walk, json_object *schema, OwnTypes *own) {
    if (!schema)
        return 0;
    if (++walk->found.steps > MAX_STEPS || walk->depth == MAX_DEPTH)
        return TYPE_ANY;
    walk->depth++;
    json_object *target = schema_resolve(walk->root, json_slice(json_member(schema, "$ref")).data, &(bool){false});
    unsigned types = both(own(walk, schema), walk_schema(walk, target, own));
    json_object *all = json_member(schema, "allOf");
    for (size_t i = 0; i < json_length(all); i++)
        types = both(types, walk_schema(walk, json_object_array_get_idx(all, i), own));
    json_object *const lists[] = {json_member(schema, "anyOf"), json_member(schema, "oneOf")};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        unsigned any = 0;
        for (size_t i = 0; i < json_length(lists[list]); i++)
            any |= walk_schema(walk, json_object_array_get_idx(lists[list], i), own);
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

static unsigned types_of_member(Walk *walk, json_object *schema) {
    json_object *listed = json_member(json_member(schema, "properties"), walk->key);
    json_object *others = json_member(schema, "additionalProperties");
    walk->found.is_listed |= listed != NULL;
    return walk_schema(walk, listed ?: json_type_of(others) == TYPE_OBJECT ? others : NULL, types_of_value);
}

MemberTypes schema_member_types(json_object *root, const char *key) {
    Walk walk = {root, key, .depth = 0};
    const unsigned types = walk_schema(&walk, root, types_of_member);
    walk.found.types = types ?: TYPE_ANY;
    return walk.found;
}
