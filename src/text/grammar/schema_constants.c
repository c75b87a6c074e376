// What a branch with const or enum allows: those of the listed values that satisfy its other keywords.
#include "text/grammar/schema_compiler.h"

// As JSON Schema has it, so 1 equals 1.0.
static bool are_equal(json_object *a, json_object *b) {
    const unsigned type = json_type_of(a);
    if (type != json_type_of(b))
        return false;
    if (type & TYPE_NUMBER)
        return number_compare(json_number(a), json_number(b)) == 0;
    if (type == TYPE_ARRAY) {
        size_t same = 0;
        while (same < json_length(a) &&
               are_equal(json_object_array_get_idx(a, same), json_object_array_get_idx(b, same)))
            same++;
        return same == json_length(a) && same == json_length(b);
    }
    if (type != TYPE_OBJECT)
        return json_object_equal(a, b);
    json_object_object_foreach (a, key, value) {
        json_object *other;
        if (!json_object_object_get_ex(b, key, &other) || !are_equal(value, other))
            return false;
    }
    return json_object_object_length(a) == json_object_object_length(b);
}

static bool all_clauses_list(SchemaCompiler *compiler, json_object *value, json_object *known_list) {
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        if (clause->has_const && !are_equal(value, clause->values[KEY_CONST]))
            return false;
        json_object *list = clause->values[KEY_ENUM];
        if (!list || list == known_list)
            continue;
        size_t at = 0;
        while (at < json_length(list) && !are_equal(value, json_object_array_get_idx(list, at)))
            at++;
        if (!spend(compiler, at / 16) || at == json_length(list))
            return false;
    }
    return true;
}

// These two take `value`, and return it, or NULL when out of memory.
static json_object *put(SchemaCompiler *compiler, json_object *object, const char *key, json_object *value) {
    if (!object)
        json_object_put(value);
    else if (value && json_add(object, key, value))
        return value;
    compiler->grammar->failed = true;
    return NULL;
}

static json_object *push(SchemaCompiler *compiler, json_object *array, json_object *value) {
    if (array && value && json_object_array_add(array, value) == 0)
        return value;
    json_object_put(value);
    compiler->grammar->failed = true;
    return NULL;
}

static json_object *const_schema(json_object *value) {
    json_object *schema = json_object_new_object();
    if (schema && json_add(schema, "const", json_object_get(value)))
        return schema;
    json_object_put(schema);
    return NULL;
}

static json_object *name_of_key(const char *key) {
    Buffer name = {0};
    json_key_decode(key, &name);
    json_object *string = name.failed ? NULL : json_object_new_string_len(buffer_string(&name), (int)name.length);
    buffer_free(&name);
    return string;
}

// A schema that only this array or object satisfies. The branch's other keywords then merge with it as with any.
static json_object *schema_of(SchemaCompiler *compiler, json_object *value) {
    json_object *schema = push(compiler, compiler->made_schemas, json_object_new_object());
    if (json_type_of(value) == TYPE_ARRAY) {
        json_object *items = put(compiler, schema, "prefixItems", json_object_new_array());
        for (size_t i = 0; i < json_length(value) && spend(compiler, 4); i++)
            push(compiler, items, const_schema(json_object_array_get_idx(value, i)));
        put(compiler, schema, "minItems", json_object_new_uint64(json_length(value)));
        put(compiler, schema, "maxItems", json_object_new_uint64(json_length(value)));
        return schema;
    }
    json_object *properties = put(compiler, schema, "properties", json_object_new_object());
    json_object *required = put(compiler, schema, "required", json_object_new_array());
    json_object_object_foreach (value, key, member) {
        if (!spend(compiler, 4))
            break;
        put(compiler, properties, key, const_schema(member));
        push(compiler, required, name_of_key(key));
    }
    put(compiler, schema, "additionalProperties", json_object_new_boolean(false));
    return schema;
}

static void add_container(SchemaCompiler *compiler, Options *options, json_object *value) {
    const int count = compiler->clause_count;
    add_clause(compiler, schema_of(compiler, value), -1);
    options_add_node(compiler, options,
                     json_type_of(value) == TYPE_ARRAY ? array_node(compiler) : object_node(compiler));
    compiler->clause_count = count;
}

static void add_as_written(SchemaCompiler *compiler, Options *options, json_object *value) {
    Buffer text = {0};
    json_write(value, &text);
    compiler->grammar->failed |= text.failed;
    options_add_text(compiler, options, slice_of_buffer(&text));
    buffer_free(&text);
}

static void add_number(SchemaCompiler *compiler, Options *options, json_object *value, unsigned types) {
    char digits[NUMBER_TEXT_SIZE];
    const Number number = json_number(value);
    const Slice plain = number.digits.length ? number.digits : number_spell(number.value, digits);
    const Dfa *range = number_rule(compiler, json_type_of(value) == TYPE_INTEGER).dfa;
    if (!range || dfa_match(range, plain) < 0)
        return;
    options_add_text(compiler, options, plain);
    if (types & TYPE_FRACTION && json_object_is_type(value, json_type_double) && !number.digits.length)
        add_as_written(compiler, options, value); // such as 1.0 or 1e-7
}

void add_constants(SchemaCompiler *compiler, Options *options, const Clause *listing, unsigned types) {
    json_object *list = listing->has_const ? NULL : listing->values[KEY_ENUM];
    TextRule strings = {0};
    for (size_t i = 0; i < (list ? json_length(list) : 1) && spend(compiler, 1); i++) {
        json_object *value = list ? json_object_array_get_idx(list, i) : listing->values[KEY_CONST];
        const unsigned type = json_type_of(value) & types;
        if (!type || !all_clauses_list(compiler, value, list))
            continue;
        options->types |= type;
        if (type & (TYPE_ARRAY | TYPE_OBJECT)) {
            add_container(compiler, options, value);
        } else if (type & TYPE_NUMBER) {
            add_number(compiler, options, value, types);
        } else if (type != TYPE_STRING) {
            add_as_written(compiler, options, value);
        } else {
            strings = strings.dfa ? strings : string_rule(compiler);
            if (!rule_matches(strings, json_slice(value)))
                continue;
            if (compiler->form == FORM_BARE)
                options_add_bare(compiler, options, (BareString){.text = json_slice(value)});
            else
                options_add_quoted(compiler, options, json_slice(value), "", (Word){.next = NODE_EMPTY});
        }
    }
}
