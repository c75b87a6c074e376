// Reads schemas into clauses.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/schema_compiler.h"

enum { LARGEST_COUNT = 1 << 30 }; // no context holds so much

static const struct {
    const char *name;
    unsigned takes;
} KEYWORDS[KEY_COUNT] = {
    [KEY_TYPE] = {"type", TYPE_STRING | TYPE_ARRAY},
    [KEY_NULLABLE] = {"nullable", TYPE_BOOLEAN},
    [KEY_CONST] = {"const", TYPE_ANY},
    [KEY_ENUM] = {"enum", TYPE_ARRAY},
    [KEY_REF] = {"$ref", TYPE_STRING},
    [KEY_ALL_OF] = {"allOf", TYPE_ARRAY},
    [KEY_ANY_OF] = {"anyOf", TYPE_ARRAY},
    [KEY_ONE_OF] = {"oneOf", TYPE_ARRAY},
    [KEY_PROPERTIES] = {"properties", TYPE_OBJECT},
    [KEY_REQUIRED] = {"required", TYPE_ARRAY},
    [KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", TYPE_SCHEMA},
    [KEY_PROPERTY_NAMES] = {"propertyNames", TYPE_SCHEMA},
    [KEY_MIN_PROPERTIES] = {"minProperties", TYPE_INTEGER},
    [KEY_MAX_PROPERTIES] = {"maxProperties", TYPE_INTEGER},
    [KEY_ITEMS] = {"items", TYPE_SCHEMA | TYPE_ARRAY},
    [KEY_PREFIX_ITEMS] = {"prefixItems", TYPE_ARRAY},
    [KEY_ADDITIONAL_ITEMS] = {"additionalItems", TYPE_SCHEMA},
    [KEY_MIN_ITEMS] = {"minItems", TYPE_INTEGER},
    [KEY_MAX_ITEMS] = {"maxItems", TYPE_INTEGER},
    [KEY_MIN_LENGTH] = {"minLength", TYPE_INTEGER},
    [KEY_MAX_LENGTH] = {"maxLength", TYPE_INTEGER},
    [KEY_PATTERN] = {"pattern", TYPE_STRING},
    [KEY_FORMAT] = {"format", TYPE_STRING},
    [KEY_MINIMUM] = {"minimum", TYPE_NUMBER},
    [KEY_MAXIMUM] = {"maximum", TYPE_NUMBER},
    [KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", TYPE_NUMBER | TYPE_BOOLEAN},
    [KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", TYPE_NUMBER | TYPE_BOOLEAN},
    [KEY_MULTIPLE_OF] = {"multipleOf", TYPE_NUMBER},
};

// Any keyword in neither list is an annotation.
static const char *const UNENFORCED[] = {
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "not",
    "patternProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
};

Number json_number(json_object *number) {
    const Slice digits = json_big_integer(number);
    if (digits.length)
        return (Number){strtold(digits.data, NULL), digits};
    if (!json_object_is_type(number, json_type_int))
        return (Number){.value = json_object_get_double(number)};
    const int64_t value = json_object_get_int64(number);
    return (Number){.value = value < 0 ? (long double)value : (long double)json_object_get_uint64(number)};
}

const char *keyword_name(Keyword keyword) {
    return keyword == KEY_NONE ? NULL : KEYWORDS[keyword].name;
}

bool spend(SchemaCompiler *compiler, size_t steps) {
    compiler->steps += steps;
    if (compiler->steps > compiler->step_limit)
        give_up(compiler, ERROR_LIMIT, "is too large, or combines too many alternatives");
    else if (compiler->step_limit != SIZE_MAX && grammar_is_full(compiler->grammar))
        give_up(compiler, ERROR_LIMIT, "would take more memory than the server's memory plan allows");
    return !compiler->failed && !compiler->grammar->failed;
}

static unsigned read_types(SchemaCompiler *compiler, const Clause *clause) {
    json_object *names = clause->values[KEY_TYPE];
    const bool is_list = json_object_is_type(names, json_type_array);
    unsigned types = json_object_get_boolean(clause->values[KEY_NULLABLE]) ? TYPE_NULL : 0;
    for (size_t i = 0; i < (is_list ? json_length(names) : 1); i++) {
        const Slice name = json_slice(is_list ? json_object_array_get_idx(names, i) : names);
        if (!json_type_named(name))
            refuse(compiler, clause->schema, KEY_TYPE, ERROR_INVALID, "names no type of JSON Schema");
        types |= json_type_named(name) ?: TYPE_ANY;
    }
    return types;
}

static void read_other_keyword(SchemaCompiler *compiler, Clause *clause, const char *name, json_object *value) {
    size_t at = 0;
    while (at < COUNT_OF(UNENFORCED) && strcmp(name, UNENFORCED[at]) != 0)
        at++;
    if (at == COUNT_OF(UNENFORCED) || (strcmp(name, "uniqueItems") == 0 && !json_object_get_boolean(value)))
        return;
    if (strcmp(name, "not") == 0 && json_type_of(value) == TYPE_OBJECT && !json_object_object_length(value)) {
        clause->types = 0; // how some generators write `false`
        return;
    }
    refuse_named(compiler, clause->schema, UNENFORCED[at], ERROR_UNSUPPORTED, "cannot be enforced");
    clause->is_loose = true;
}

static void read_keywords(SchemaCompiler *compiler, Clause *clause) {
    json_object_object_foreach (clause->schema, name, value) {
        Keyword key = 0;
        while (key < KEY_COUNT && (*name != *KEYWORDS[key].name || strcmp(name, KEYWORDS[key].name) != 0))
            key++;
        if (key == KEY_COUNT)
            read_other_keyword(compiler, clause, name, value);
        else if (json_type_of(value) & KEYWORDS[key].takes)
            clause->values[key] = value;
        else if (value) // some clients write null for a keyword that is not set
            refuse(compiler, clause->schema, key, ERROR_INVALID, "has a value of the wrong type");
        clause->has_const |= key == KEY_CONST;
    }
    if (clause->values[KEY_TYPE])
        clause->types &= read_types(compiler, clause);
    if (clause->is_loose && json_member(clause->schema, "patternProperties"))
        clause->values[KEY_ADDITIONAL_PROPERTIES] = NULL; // which keys it speaks of is not known
}

// NULL if it leads nowhere.
static json_object *resolve(SchemaCompiler *compiler, const Clause *clause) {
    spend(compiler, json_slice(clause->values[KEY_REF]).length / 64);
    json_object *target = schema_references_follow(&compiler->references, clause->schema);
    compiler->grammar->failed |= compiler->references.failed;
    if (!target && slice_starts_with(json_slice(clause->values[KEY_REF]), "#"))
        refuse(compiler, clause->schema, KEY_REF, ERROR_INVALID, "points to nothing");
    else if (!target)
        refuse(compiler, clause->schema, KEY_REF, ERROR_UNSUPPORTED,
               "must point into the schema, as #/$defs/name does");
    return target;
}

static bool is_in_branch(SchemaCompiler *compiler, json_object *schema, int parent) {
    for (int at = parent; at >= 0; at = compiler->clauses[at].parent)
        if (compiler->clauses[at].schema == schema)
            refuse(compiler, compiler->clauses[parent].schema, KEY_REF, ERROR_INVALID, "is defined only by itself");
    for (int i = 0; i < compiler->clause_count; i++)
        if (compiler->clauses[i].schema == schema)
            return true;
    return false;
}

void add_clause(SchemaCompiler *compiler, json_object *schema, int parent) {
    if (!spend(compiler, 1) || is_in_branch(compiler, schema, parent))
        return;
    if (compiler->clause_count == MAX_CLAUSES) {
        give_up(compiler, ERROR_LIMIT, "applies more than 256 schemas to one value");
        return;
    }
    const int index = compiler->clause_count++;
    Clause *clause = &compiler->clauses[index];
    *clause = (Clause){.schema = schema, .types = TYPE_ANY, .parent = parent};
    if (json_type_of(schema) == TYPE_OBJECT)
        read_keywords(compiler, clause);
    else if (json_type_of(schema) != TYPE_BOOLEAN)
        refuse(compiler, schema, KEY_NONE, ERROR_INVALID, "is not a schema");
    else if (!json_object_get_boolean(schema))
        clause->types = 0;
    if (clause->values[KEY_REF]) {
        json_object *target = resolve(compiler, clause);
        if (target)
            add_clause(compiler, target, index);
        clause->is_loose |= !target;
    }
    for (size_t i = 0; i < json_length(clause->values[KEY_ALL_OF]); i++)
        add_clause(compiler, json_object_array_get_idx(clause->values[KEY_ALL_OF], i), index);
}

void count_bounds(SchemaCompiler *compiler, Keyword lower, int32_t *least, int32_t *most) {
    *least = 0;
    *most = UNLIMITED;
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++)
        for (Keyword key = lower; key <= lower + 1; key++) {
            if (!clause->values[key])
                continue;
            const long double count = json_number(clause->values[key]).value;
            if (count < 0)
                refuse(compiler, clause->schema, key, ERROR_INVALID, "is negative");
            else if (key == lower && count > *least)
                *least = (int32_t)MIN(count, LARGEST_COUNT);
            else if (key != lower && count < MIN(*most, LARGEST_COUNT))
                *most = (int32_t)count;
        }
}
