#include "chat/output/answer_grammar.h"

#include <stdlib.h>

#include "text/grammar/schema.h"

static const char LEADING_SPACE[] = "^[ \\n]{0,4}$"; // such as the blank line after reasoning

static const TagSyntax TAGS = {
    .before_member = "\n",
    .before_key = "<parameter=",
    .key_pattern = "^[^>\\n\\x00]{1,64}$",
    .after_key = ">\n",
    .after_value = "\n</parameter>",
};

// A call is `open`, its tool's name, `after_name`, the arguments and `close`.
static const struct {
    const char *open, *after_name, *close;
    const char *free_text; // a pattern for text in which no call starts
} SPELLINGS[] = {
    [CALLS_JSON] = {CALL_OPEN "\n{\"name\": ", ", \"arguments\": ", "}\n" CALL_CLOSE, "^(?![^]*" CALL_OPEN ")"},
    [CALLS_TAGGED] = {CALL_OPEN "\n<function=", ">", "\n</function>\n" CALL_CLOSE, "^(?![^]*" CALL_OPEN ")"},
    [CALLS_BARE] = {"{\"name\": ", ", \"parameters\": ", "}", "^(?!\\s*\\{\\s*\"name\")"},
};

static SchemaSource source_of(const Schema *schema) {
    return (SchemaSource){.root = schema->root, .path = schema->path, .is_strict = schema->is_strict};
}

static Slice spell_name(Grammar *grammar, CallFormat format, Slice name) {
    Buffer text = {0};
    if (format == CALLS_TAGGED)
        buffer_append(&text, name.data, name.length);
    else
        schema_append_quoted(&text, name, false);
    buffer_append_string(&text, SPELLINGS[format].after_name);
    const Slice kept = grammar_keep(grammar, &text);
    buffer_free(&text);
    return kept;
}

static bool compile_call(Grammar *grammar, SchemaCompiler *compiler, const AnswerShape *shape, NodeId *out,
                         Error *err) {
    Word *names = calloc(shape->tool_count, sizeof *names);
    bool ok = names || FAIL_MEMORY(err);
    for (size_t i = 0; ok && i < shape->tool_count; i++) {
        SchemaSource source = source_of(&shape->tools[i].parameters);
        source.is_arguments = true;
        source.tags = shape->format == CALLS_TAGGED ? &TAGS : NULL;
        names[i].text = spell_name(grammar, shape->format, shape->tools[i].name);
        ok = schema_compile(compiler, source, &names[i].next, err);
    }
    if (ok)
        *out = SEQUENCE(grammar, grammar_literal(grammar, SPELLINGS[shape->format].open),
                        grammar_words(grammar, names, shape->tool_count),
                        grammar_literal(grammar, SPELLINGS[shape->format].close));
    free(names);
    return ok;
}

static NodeId calls_of(Grammar *grammar, const AnswerShape *shape, NodeId call) {
    if (shape->one_call || shape->format == CALLS_BARE)
        return call;
    const Series series = {NODE_EMPTY, grammar_literal(grammar, "\n"), .least = 1, .most = UNLIMITED};
    return grammar_list(grammar, (List){.series = series, .later_item = call});
}

static bool compile_answer(Grammar *grammar, SchemaCompiler *compiler, const AnswerShape *shape, Error *err) {
    NodeId call = NODE_NOTHING, value = NODE_NOTHING;
    if (shape->must_call && !shape->tool_count)
        return FAIL(err, ERROR_INVALID, "tool_choice requires a call, but there is no tool");
    if (shape->tool_count && !compile_call(grammar, compiler, shape, &call, err))
        return false;
    if (shape->schema && !shape->must_call) {
        SchemaSource source = source_of(shape->schema);
        source.is_ordered = true;
        if (!schema_compile(compiler, source, &value, err))
            return false;
    }
    const NodeId calls = calls_of(grammar, shape, call);
    grammar->root = SEQUENCE(grammar, grammar_pattern(grammar, LEADING_SPACE), CHOICE(grammar, calls, value));
    if (!shape->schema && !shape->must_call) {
        const NodeId text = grammar_pattern(grammar, SPELLINGS[shape->format].free_text);
        grammar->root = shape->format == CALLS_BARE ? CHOICE(grammar, text, grammar->root)
                                                    : SEQUENCE(grammar, text, CHOICE(grammar, NODE_EMPTY, calls));
    }
    return !grammar->failed || FAIL_MEMORY(err);
}

Grammar *answer_grammar(const AnswerShape *shape, Error *err) {
    Grammar *grammar = grammar_new(err);
    if (grammar)
        grammar->limits = shape->limits;
    SchemaCompiler *compiler = grammar ? schema_compiler_new(grammar, err) : NULL;
    const bool ok = compiler && compile_answer(grammar, compiler, shape, err);
    schema_compiler_free(compiler);
    if (ok)
        return grammar;
    grammar_free(grammar);
    return NULL;
}
