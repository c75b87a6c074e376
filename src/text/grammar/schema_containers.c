// What a branch allows of arrays and objects.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_compiler.h"

// Its schemas are left unset, since they are many.
static void start_goal(Goal *goal, Form form) {
    goal->read_as = 0;
    goal->form = form;
    goal->types = TYPE_ANY;
    goal->count = 0;
}

// Before the 2020 draft, `items` held the tuple, and `additionalItems` the rest.
static json_object *tuple_of(const Clause *clause) {
    return clause->values[json_type_of(clause->values[KEY_ITEMS]) == TYPE_ARRAY ? KEY_ITEMS : KEY_PREFIX_ITEMS];
}

static NodeId item_node(SchemaCompiler *compiler, size_t index) {
    Goal goal;
    start_goal(&goal, FORM_JSON);
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        json_object *tuple = tuple_of(clause), *items = clause->values[KEY_ITEMS];
        if (index < json_length(tuple))
            goal_add(&goal, json_object_array_get_idx(tuple, index));
        else
            goal_add(&goal, json_type_of(items) == TYPE_ARRAY ? clause->values[KEY_ADDITIONAL_ITEMS] : items);
    }
    return goal_node(compiler, &goal);
}

NodeId array_node(SchemaCompiler *compiler) {
    size_t tuple_length = 0;
    for (int i = 0; i < compiler->clause_count; i++)
        tuple_length = MAX(tuple_length, json_length(tuple_of(&compiler->clauses[i])));
    Options first = {0};
    for (size_t i = 0; i < tuple_length && spend(compiler, 1); i++)
        options_add_node(compiler, &first, item_node(compiler, i));
    List list = {.series = {.before_first = compiler->space, .before_others = compiler->comma},
                 .first_items = {first.nodes, (int32_t)first.node_count},
                 .later_item = item_node(compiler, tuple_length)};
    count_bounds(compiler, KEY_MIN_ITEMS, &list.series.least, &list.series.most);
    const NodeId items = grammar_list(compiler->grammar, list);
    free(first.nodes);
    return SEQUENCE(compiler->grammar, compiler->open_array, items, compiler->close_array);
}

// Interned with their terminators.
static void add_name(SchemaCompiler *compiler, Interner *names, Slice name) {
    compiler->grammar->failed |= intern(names, name.data, name.length + 1) < 0;
}

static void add_name_of_key(SchemaCompiler *compiler, Interner *names, const char *key) {
    Buffer name = {0};
    json_key_decode(key, &name);
    compiler->grammar->failed |= name.failed;
    add_name(compiler, names, slice_of_buffer(&name));
    buffer_free(&name);
}

// Adds the names that the branch lists, in their order, and then any others that it requires.
static void gather_names(SchemaCompiler *compiler, Interner *names, Interner *required) {
    const Clause *end = compiler->clauses + compiler->clause_count;
    for (const Clause *clause = compiler->clauses; clause < end; clause++) {
        if (!clause->values[KEY_PROPERTIES])
            continue;
        json_object_object_foreach (clause->values[KEY_PROPERTIES], key, schema) {
            if (!schema)
                refuse(compiler, clause->schema, KEY_PROPERTIES, ERROR_INVALID, "holds a null in place of a schema");
            if (spend(compiler, 1))
                add_name_of_key(compiler, names, key);
        }
    }
    for (const Clause *clause = compiler->clauses; clause < end; clause++)
        for (size_t i = 0; i < json_length(clause->values[KEY_REQUIRED]) && spend(compiler, 1); i++) {
            json_object *name = json_object_array_get_idx(clause->values[KEY_REQUIRED], i);
            if (json_type_of(name) != TYPE_STRING) {
                refuse(compiler, clause->schema, KEY_REQUIRED, ERROR_INVALID, "holds something other than a string");
                continue;
            }
            add_name(compiler, names, json_slice(name));
            add_name(compiler, required, json_slice(name));
        }
}

static Slice name_at(const Interner *names, int32_t index) {
    return (Slice){names->entries[index].key, names->entries[index].size - 1};
}

// The reader of a bare value knows its key, but not which branch it is in.
static void hold_to_reader(SchemaCompiler *compiler, const char *name, Goal *goal) {
    const MemberTypes member = name ? schema_member_types(&compiler->references, &(PathStep){.key = name}, 1)
                                    : (MemberTypes){.types = TYPE_ANY};
    spend(compiler, member.steps / 8);
    goal->read_as = member.types;
    goal->types &= member.types | (member.types & TYPE_NUMBER ? TYPE_NUMBER : 0);
}

static bool can_spell(SchemaCompiler *compiler, Slice name) {
    if (compiler->form != FORM_TAGS ||
        (name.length && name.length <= MAX_TAG_KEY_BYTES && strcspn(name.data, ">\n") == name.length))
        return true;
    refuse(compiler, compiler->clauses->schema, KEY_PROPERTIES, ERROR_UNSUPPORTED,
           "has a name that this model's calls cannot hold: one that is empty or very long, or has a >, a newline or a "
           "NUL");
    return false;
}

// What follows a key. `name` is as json-c holds it, or NULL for any that the branch does not list.
static NodeId value_node(SchemaCompiler *compiler, const char *name) {
    Goal goal;
    start_goal(&goal, compiler->form == FORM_TAGS ? FORM_BARE : FORM_JSON);
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        json_object *own = name ? json_member(clause->values[KEY_PROPERTIES], name) : NULL;
        goal_add(&goal, own ? own : clause->values[KEY_ADDITIONAL_PROPERTIES]);
    }
    if (goal.form == FORM_BARE && compiler->source.is_strict)
        hold_to_reader(compiler, name, &goal);
    Grammar *grammar = compiler->grammar;
    const NodeId value = goal_node(compiler, &goal);
    if (compiler->form == FORM_TAGS)
        return SEQUENCE(grammar, value, grammar_literal(grammar, compiler->source.tags->after_value));
    return SEQUENCE(grammar, compiler->space, value);
}

static NodeId listed_value_node(SchemaCompiler *compiler, Slice name) {
    Buffer key = {0};
    json_key_encode(name, &key);
    compiler->grammar->failed |= key.failed;
    const NodeId value = value_node(compiler, buffer_string(&key));
    buffer_free(&key);
    return value;
}

// A schema that lists properties and is silent on others allows them, but whoever wrote it does not want them. An
// empty list says that a tool takes no arguments, and of any other object that its keys are free.
static bool wants_other_keys(const SchemaCompiler *compiler) {
    const bool is_arguments = compiler->source.is_arguments && compiler->clauses->schema == compiler->source.root;
    bool lists = false, invites = false;
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        json_object *others = clause->values[KEY_ADDITIONAL_PROPERTIES];
        if (json_type_of(others) == TYPE_BOOLEAN && !json_object_get_boolean(others))
            return false;
        json_object *listed = clause->values[KEY_PROPERTIES];
        lists |= listed && (is_arguments || json_object_object_length(listed));
        invites |= others || clause->is_loose || clause->values[KEY_PROPERTY_NAMES];
    }
    return invites || !lists;
}

static void append_any_of(Buffer *pattern, json_object *strings) {
    buffer_append_string(pattern, "[]");
    for (size_t i = 0; i < json_length(strings); i++) {
        json_object *string = json_object_array_get_idx(strings, i);
        if (json_type_of(string) == TYPE_STRING) {
            buffer_append_string(pattern, "|");
            regex_append_literal(pattern, json_slice(string));
        }
    }
}

// What propertyNames allows. Its schemas stand in for the branch meanwhile.
static TextRule key_rule(SchemaCompiler *compiler) {
    Clause *const branch = compiler->clauses;
    const int count = compiler->clause_count;
    compiler->clauses += count;
    compiler->clause_count = 0;
    for (int i = 0; i < count; i++)
        if (branch[i].values[KEY_PROPERTY_NAMES])
            add_clause(compiler, branch[i].values[KEY_PROPERTY_NAMES], -1);
    TextRule rule = string_rule(compiler);
    rule.is_escaped = compiler->form != FORM_TAGS;
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        if (clause->has_const || clause->values[KEY_ANY_OF] || clause->values[KEY_ONE_OF])
            refuse(compiler, clause->schema, KEY_NONE, ERROR_UNSUPPORTED, "cannot have const, anyOf or oneOf for keys");
        if (!(clause->types & TYPE_STRING))
            rule.most = -1;
        if (clause->values[KEY_ENUM]) {
            Buffer listed = {0};
            buffer_append_string(&listed, "^(?:");
            append_any_of(&listed, clause->values[KEY_ENUM]);
            buffer_append_string(&listed, ")$");
            rule = text_narrowed(compiler, rule, DFA_AND, &listed);
        }
    }
    compiler->clauses = branch;
    compiler->clause_count = count;
    return rule;
}

static NodeId other_member_node(SchemaCompiler *compiler, const Interner *names, TextRule keys) {
    Grammar *grammar = compiler->grammar;
    Buffer pattern = {0};
    for (int32_t i = 0; i < names->count; i++) {
        buffer_append_string(&pattern, i ? "|" : "^(?:");
        regex_append_literal(&pattern, name_at(names, i));
    }
    if (names->count) {
        buffer_append_string(&pattern, ")$");
        keys = text_narrowed(compiler, keys, DFA_AND_NOT, &pattern);
    }
    const NodeId value = value_node(compiler, NULL);
    if (compiler->form != FORM_TAGS)
        return SEQUENCE(grammar, compiler->quote, text_node(compiler, keys), compiler->end_of_key, value);
    const TagSyntax *tags = compiler->source.tags;
    buffer_append_string(&pattern, tags->key_pattern);
    const NodeId key = text_node(compiler, text_narrowed(compiler, keys, DFA_AND, &pattern));
    return SEQUENCE(grammar, grammar_literal(grammar, tags->before_key), key, grammar_literal(grammar, tags->after_key),
                    value);
}

static void add_key(SchemaCompiler *compiler, Options *keys, Slice name, Word word) {
    if (compiler->form != FORM_TAGS) {
        options_add_quoted(compiler, keys, name, ":", word);
        return;
    }
    Buffer text = {0};
    buffer_append_string(&text, compiler->source.tags->before_key);
    buffer_append(&text, name.data, name.length);
    buffer_append_string(&text, compiler->source.tags->after_key);
    options_add_word(compiler, keys, &text, word);
}

// Keys that are not listed may repeat, so they cannot be counted on to reach a minimum.
static void refuse_count_of_other_keys(SchemaCompiler *compiler, int32_t required) {
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++)
        if (clause->values[KEY_MIN_PROPERTIES] &&
            json_number(clause->values[KEY_MIN_PROPERTIES]).value > MAX(required, 1))
            refuse(compiler, clause->schema, KEY_MIN_PROPERTIES, ERROR_UNSUPPORTED,
                   "cannot be enforced where it takes several properties that are not listed");
}

NodeId object_node(SchemaCompiler *compiler) {
    Grammar *grammar = compiler->grammar;
    Interner names = {0}, required = {0};
    Record record = {.series = {.before_first = compiler->space, .before_others = compiler->comma},
                     .is_ordered = compiler->source.is_ordered};
    if (compiler->form == FORM_TAGS)
        record.series.before_first = record.series.before_others =
            grammar_literal(grammar, compiler->source.tags->before_member);
    count_bounds(compiler, KEY_MIN_PROPERTIES, &record.series.least, &record.series.most);
    gather_names(compiler, &names, &required);
    record.member_count = names.count;
    const TextRule allowed_keys = key_rule(compiler);
    Options keys = {0};
    for (int32_t i = 0; i < names.count && spend(compiler, 1); i++) {
        const Slice name = name_at(&names, i);
        const NodeId value = rule_matches(allowed_keys, name) && can_spell(compiler, name)
                                 ? listed_value_node(compiler, name)
                                 : NODE_NOTHING;
        const bool is_required = interner_find(&required, name.data, name.length + 1) >= 0;
        add_key(
            compiler, &keys, name,
            (Word){.next = value, .member = i, .required_before = record.required_count, .is_required = is_required});
        record.required_count += is_required;
    }
    if (wants_other_keys(compiler)) {
        refuse_count_of_other_keys(compiler, record.required_count);
        record.other_item = other_member_node(compiler, &names, allowed_keys);
    }
    record.keys = (WordList){keys.words, (int32_t)keys.word_count};
    const NodeId members = grammar_record(grammar, record);
    free(keys.words);
    interner_free(&names);
    interner_free(&required);
    return compiler->form == FORM_TAGS ? members
                                       : SEQUENCE(grammar, compiler->open_object, members, compiler->close_object);
}
