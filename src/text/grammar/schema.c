// Turns goals into branches, and branches into nodes.
#include <stdlib.h>

#include "base/sizes.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_compiler.h"

// A step is a schema, a property or a listed value, each time that a branch holds it.
enum { MAX_STEPS = 400 * 1000, MAX_STEPS_IN_ALL = 1000 * 1000 };

// Enough for any usual layout, and too little for a model to get lost in.
static const char SPACE[] = "^(?: ?|\\r?\\n[ \\t]{0,40})$";

void goal_add(Goal *goal, json_object *schema) {
    for (size_t i = 0; i < goal->count; i++)
        if (goal->schemas[i] == schema)
            return;
    if (schema)
        goal->schemas[goal->count++] = schema;
}

NodeId goal_node(SchemaCompiler *compiler, const Goal *goal) {
    const int32_t count = compiler->goals.count;
    int32_t id = -1;
    if (ARRAY_RESERVE(compiler->goal_nodes, compiler->goal_capacity, (size_t)count + 1))
        id = intern(&compiler->goals, goal, offsetof(Goal, schemas) + goal->count * sizeof(json_object *));
    compiler->grammar->failed |= id < 0;
    spend(compiler, compiler->clause_count / 8);
    if (id == count)
        compiler->goal_nodes[id] = grammar_choice(compiler->grammar, NULL, 0);
    return id < 0 ? NODE_NOTHING : compiler->goal_nodes[id];
}

// A bare string must not hold what ends it. In a strict schema, it must not read as another allowed type either, since
// it would then be taken for one without having met that type's keywords.
static void append_misreadings(const SchemaCompiler *compiler, unsigned types, Buffer *pattern) {
    regex_append_literal(pattern, slice_of(compiler->source.tags->after_value));
    if (!compiler->source.is_strict)
        return;
    if (types & TYPE_NULL)
        buffer_append_string(pattern, "|^\\s*null\\s*$");
    if (types & TYPE_BOOLEAN)
        buffer_append_string(pattern, "|^\\s*(?:true|false)\\s*$");
    if (types & TYPE_NUMBER)
        buffer_append_string(pattern, "|^\\s*-?\\d+(?:\\.\\d*)?(?:[eE][+-]?\\d+)?\\s*$");
    if (types & TYPE_ARRAY)
        buffer_append_string(pattern, "|^\\s*\\[[^]*\\]\\s*$");
    if (types & TYPE_OBJECT)
        buffer_append_string(pattern, "|^\\s*\\{[^]*\\}\\s*$");
}

// Frees the options' arrays.
static void define_choice(SchemaCompiler *compiler, NodeId choice, Options *options) {
    for (size_t i = 0; i < options->bare_count && spend(compiler, 1); i++) {
        const BareString *bare = &options->bare[i];
        Buffer pattern = {0};
        append_misreadings(compiler, options->types, &pattern);
        const TextRule rule =
            text_narrowed(compiler, bare->rule.dfa ? bare->rule : any_string(compiler), DFA_AND_NOT, &pattern);
        if (bare->rule.dfa)
            options_add_node(compiler, options, text_node(compiler, rule));
        else if (rule_matches(rule, bare->text))
            options_add_text(compiler, options, bare->text);
    }
    if (options->word_count)
        options_add_node(compiler, options, grammar_words(compiler->grammar, options->words, options->word_count));
    grammar_define(compiler->grammar, choice, options->nodes, options->node_count);
    free(options->nodes);
    free(options->words);
    free(options->bare);
}

static void add_branch(SchemaCompiler *compiler, Options *options, unsigned types) {
    const Clause *listing = NULL;
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        types &= clause->types;
        if (clause->has_const || (clause->values[KEY_ENUM] && !listing))
            listing = clause;
    }
    if (listing) {
        add_constants(compiler, options, listing, types);
        return;
    }
    options->types |= types;
    if (types & TYPE_NULL)
        options_add_text(compiler, options, slice_of("null"));
    if (types & TYPE_BOOLEAN) {
        options_add_text(compiler, options, slice_of("true"));
        options_add_text(compiler, options, slice_of("false"));
    }
    if (types & TYPE_NUMBER)
        options_add_node(compiler, options, text_node(compiler, number_rule(compiler, !(types & TYPE_FRACTION))));
    if (types & TYPE_STRING && compiler->form == FORM_BARE) {
        options_add_bare(compiler, options, (BareString){.rule = string_rule(compiler)});
    } else if (types & TYPE_STRING) {
        const NodeId text = text_node(compiler, string_rule(compiler));
        options_add_node(compiler, options, SEQUENCE(compiler->grammar, compiler->quote, text, compiler->quote));
    }
    if (types & TYPE_ARRAY)
        options_add_node(compiler, options, array_node(compiler));
    if (types & TYPE_OBJECT)
        options_add_node(compiler, options, object_node(compiler));
}

// Each clause has two forks: its anyOf and its oneOf.
typedef struct {
    int fork;
    unsigned types;
    bool checks_overlaps;
} Branching;

static void add_branches(SchemaCompiler *compiler, Options *options, Branching from);

// A oneOf is an anyOf if no value satisfies two of its options, so each pair is compiled too, to see that none does.
static void add_overlaps(SchemaCompiler *compiler, int owner, Branching next) {
    json_object *list = compiler->clauses[owner].values[KEY_ONE_OF];
    const int count = compiler->clause_count;
    const Overlap overlap = {grammar_choice(compiler->grammar, NULL, 0), compiler->clauses[owner].schema};
    Options both = {0};
    next.checks_overlaps = false;
    for (size_t i = 1; i < json_length(list); i++)
        for (size_t j = 0; j < i && spend(compiler, 1); j++) {
            add_clause(compiler, json_object_array_get_idx(list, i), owner);
            add_clause(compiler, json_object_array_get_idx(list, j), owner);
            add_branches(compiler, &both, next);
            compiler->clause_count = count;
        }
    define_choice(compiler, overlap.both, &both);
    if (ARRAY_RESERVE(compiler->overlaps, compiler->overlap_capacity, compiler->overlap_count + 1))
        compiler->overlaps[compiler->overlap_count++] = overlap;
    else
        compiler->grammar->failed = true;
}

static void add_branches(SchemaCompiler *compiler, Options *options, Branching from) {
    const int count = compiler->clause_count;
    for (; from.fork < 2 * count; from.fork++) {
        const int owner = from.fork / 2;
        const Keyword keyword = from.fork % 2 ? KEY_ONE_OF : KEY_ANY_OF;
        json_object *list = compiler->clauses[owner].values[keyword];
        if (!list)
            continue;
        from.fork++;
        for (size_t i = 0; i < json_length(list) && spend(compiler, 1 + count / 8); i++) {
            add_clause(compiler, json_object_array_get_idx(list, i), owner);
            add_branches(compiler, options, from);
            compiler->clause_count = count;
        }
        if (keyword == KEY_ONE_OF && from.checks_overlaps)
            add_overlaps(compiler, owner, from);
        else if (keyword == KEY_ONE_OF && !compiler->checks_overlaps)
            list_unenforced(compiler, compiler->clauses[owner].schema, keyword_name(keyword));
        return;
    }
    add_branch(compiler, options, from.types);
}

// Goals wait their turn in the interner, so a deep schema takes no stack.
static NodeId compile_goals(SchemaCompiler *compiler, const Goal *first) {
    const NodeId root = goal_node(compiler, first);
    for (int32_t id = 0; id < compiler->goals.count && spend(compiler, 1); id++) {
        const Goal *goal = compiler->goals.entries[id].key;
        compiler->form = goal->form;
        compiler->clause_count = 0;
        for (size_t i = 0; i < goal->count; i++)
            add_clause(compiler, goal->schemas[i], -1);
        Options options = {.types = goal->read_as};
        add_branches(compiler, &options,
                     (Branching){.types = goal->types, .checks_overlaps = compiler->checks_overlaps});
        define_choice(compiler, compiler->goal_nodes[id], &options);
    }
    interner_free(&compiler->goals);
    return root;
}

static NodeId compile_root(SchemaCompiler *compiler) {
    Grammar *grammar = compiler->grammar;
    const SchemaSource source = compiler->source;
    // Whoever lists properties and names no type means an object.
    const bool is_object = source.is_arguments || !source.root ||
                           (json_member(source.root, "properties") && !json_member(source.root, "type"));
    Goal goal = {.form = source.tags ? FORM_TAGS : FORM_JSON, .types = is_object ? TYPE_OBJECT : TYPE_ANY};
    goal_add(&goal, source.root);
    const NodeId root = compile_goals(compiler, &goal);
    if (!spend(compiler, 0))
        return NODE_NOTHING;
    if (!grammar_settle(grammar, root, JSON_MAX_DEPTH))
        give_up(compiler, ERROR_LIMIT, "requires values nested more than 128 deep");
    for (size_t i = 0; i < compiler->overlap_count; i++)
        if (grammar->nodes[compiler->overlaps[i].both].is_possible)
            refuse(compiler, compiler->overlaps[i].schema, KEY_ONE_OF, ERROR_UNSUPPORTED,
                   "cannot be enforced, since a value can satisfy two of its options; use anyOf");
    if (!grammar->nodes[root].is_possible)
        give_up(compiler, ERROR_INVALID, is_object ? "allows no object" : "allows no value");
    return root;
}

// An attempt that fails leaves nothing in the list of what is not enforced.
static bool attempt(SchemaCompiler *compiler, SchemaSource source, size_t step_limit, NodeId *out) {
    const size_t listed_length = compiler->grammar->unenforced.length;
    compiler->source = source;
    compiler->references.root = source.root;
    compiler->step_limit = step_limit;
    compiler->failed = false;
    compiler->overlap_count = 0;
    *out = compile_root(compiler);
    compiler->grammar->failed |= compiler->references.failed;
    schema_references_free(&compiler->references);
    interner_free(&compiler->listed);
    if (compiler->failed)
        buffer_truncate(&compiler->grammar->unenforced, listed_length);
    return !compiler->failed;
}

static size_t limit_after(const SchemaCompiler *compiler, size_t steps) {
    return MIN(compiler->steps + steps, (size_t)MAX_STEPS_IN_ALL);
}

// Comparing a oneOf's options takes steps by the square, so a lenient schema is also tried without that.
static void compile_leniently(SchemaCompiler *compiler, SchemaSource source, NodeId *out) {
    if (attempt(compiler, source, limit_after(compiler, MAX_STEPS / 8), out))
        return;
    compiler->checks_overlaps = false;
    if (attempt(compiler, source, limit_after(compiler, MAX_STEPS), out))
        return;
    list_unenforced(compiler, source.root, NULL);
    source.root = compiler->any_value;
    attempt(compiler, source, SIZE_MAX, out);
}

bool schema_compile(SchemaCompiler *compiler, SchemaSource source, NodeId *out, Error *err) {
    compiler->err = err;
    compiler->checks_overlaps = true;
    if (source.is_strict)
        attempt(compiler, source, limit_after(compiler, MAX_STEPS), out);
    else
        compile_leniently(compiler, source, out);
    return compiler->grammar->failed ? FAIL_MEMORY(err) : !compiler->failed;
}

SchemaCompiler *schema_compiler_new(Grammar *grammar, Error *err) {
    SchemaCompiler *compiler = calloc(1, sizeof *compiler);
    if (compiler) {
        compiler->made_schemas = json_object_new_array();
        compiler->any_value = json_object_new_object();
    }
    if (!compiler || !compiler->made_schemas || !compiler->any_value) {
        schema_compiler_free(compiler);
        error_out_of_memory(err);
        return NULL;
    }
    const NodeId space = grammar_pattern(grammar, SPACE);
    compiler->grammar = grammar;
    compiler->clauses = compiler->clause_room;
    compiler->space = space;
    compiler->quote = grammar_literal(grammar, "\"");
    compiler->end_of_key = grammar_literal(grammar, "\":");
    compiler->comma = SEQUENCE(grammar, grammar_literal(grammar, ","), space);
    compiler->open_array = grammar_literal(grammar, "[");
    compiler->close_array = SEQUENCE(grammar, space, grammar_literal(grammar, "]"));
    compiler->open_object = grammar_literal(grammar, "{");
    compiler->close_object = SEQUENCE(grammar, space, grammar_literal(grammar, "}"));
    return compiler;
}

void schema_compiler_free(SchemaCompiler *compiler) {
    if (!compiler)
        return;
    json_object_put(compiler->made_schemas);
    json_object_put(compiler->any_value);
    free(compiler->goal_nodes);
    free(compiler->overlaps);
    free(compiler);
}
