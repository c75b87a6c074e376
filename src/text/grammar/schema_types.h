// Which types a JSON schema allows. A tagged call's values are bare text, so only that can tell 500 from "500".
#pragma once

#include "text/grammar/schema_references.h"

// Sets of them are bits.
typedef enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
    TYPE_SCHEMA = TYPE_OBJECT | TYPE_BOOLEAN,
} JsonType;

unsigned json_type_of(json_object *value); // 0 for a number that is not finite
unsigned json_type_named(Slice name);      // 0 if there is none

// From an object or array to a value in it.
typedef struct {
    const char *key; // as json-c holds it; NULL for an item
    size_t index;
} PathStep;

typedef struct {
    unsigned types; // that any of the schema's alternatives allows it; TYPE_ANY where the schema is silent or too large
    bool is_listed;
    size_t steps; // of work, which is bounded
} MemberTypes;

// Of the value that the path leads to, from the one that the references' root describes.
MemberTypes schema_member_types(SchemaReferences *references, const PathStep *path, size_t length);
