#include "chat/output/answer_grammar.h"

#include <stdlib.h>

static const char LEADING_SPACE[] = "^[ \\n]{0,4}$"; // such as the blank line after reasoning
static const char ANY_TEXT[] = "^";

static SchemaSource source_of(const Schema *schema) {
    return (SchemaSource){.root = schema->root, .path = schema->path, .is_strict = schema->is_strict};
}

// Frees `text`.
static Slice keep(Grammar *grammar, Buffer *text) {
    const Slice kept = grammar_keep(grammar, text);
    buffer_free(text);
    return kept;
}

NodeId call_grammar_literal(const CallGrammar *calls, const char *text) {
    Buffer spelled = {0};
    for (const char *byte = text; *byte; byte++)
        if (*byte != CONTROL_MARK || calls->shape->marks_tokens)
            buffer_append(&spelled, byte, 1);
    if (!*text)
        return NODE_EMPTY;
    return grammar_words(calls->grammar, &(Word){.text = keep(calls->grammar, &spelled), .next = NODE_EMPTY}, 1);
}

static Slice spell_name(Grammar *grammar, Slice name, bool is_quoted) {
    Buffer text = {0};
    if (is_quoted)
        schema_append_quoted(&text, name, false);
    else
        buffer_append(&text, name.data, name.length);
    return keep(grammar, &text);
}

static bool compile_call(const CallGrammar *calls, const CallSpelling *spelling, NodeId *out, Error *err) {
    Grammar *grammar = calls->grammar;
    const AnswerShape *shape = calls->shape;
    Word *names = calloc(shape->tool_count, sizeof *names);
    bool ok = names || FAIL_MEMORY(err);
    for (size_t i = 0; ok && i < shape->tool_count; i++) {
        SchemaSource source = source_of(&shape->tools[i].parameters);
        source.is_arguments = true;
        source.tags = spelling->tags;
        NodeId arguments = NODE_NOTHING;
        ok = schema_compile(calls->compiler, source, &arguments, err);
        names[i] = (Word){.text = spell_name(grammar, shape->tools[i].name, spelling->is_name_quoted),
                          .next = SEQUENCE(grammar, spelling->after_name, arguments)};
    }
    if (ok)
        *out = SEQUENCE(grammar, spelling->before_name, grammar_words(grammar, names, shape->tool_count),
                        spelling->after_arguments);
    free(names);
    return ok;
}

bool call_grammar_series(const CallGrammar *calls, const CallSpelling *spelling, NodeId *out, Error *err) {
    if (!compile_call(calls, spelling, out, err))
        return false;
    if (spelling->separator && !calls->shape->one_call) {
        const Series series = {NODE_EMPTY, call_grammar_literal(calls, spelling->separator), .least = 1,
                               .most = UNLIMITED};
        *out = grammar_list(calls->grammar, (List){.series = series, .later_item = *out});
    }
    return true;
}

static bool compile_answer(Grammar *grammar, SchemaCompiler *compiler, const AnswerShape *shape, Error *err) {
    NodeId calls = NODE_NOTHING, value = NODE_NOTHING;
    if (shape->must_call && !shape->tool_count)
        return FAIL(err, ERROR_INVALID, "tool_choice requires a call, but there is no tool");
    if (shape->tool_count && !shape->format->grammar(&(CallGrammar){grammar, compiler, shape}, &calls, err))
        return false;
    if (shape->schema && !shape->must_call) {
        SchemaSource source = source_of(shape->schema);
        source.is_ordered = true;
        if (!schema_compile(compiler, source, &value, err))
            return false;
    }
    grammar->root = SEQUENCE(grammar, grammar_pattern(grammar, LEADING_SPACE), CHOICE(grammar, calls, value));
    if (!shape->schema && !shape->must_call) {
        // No text holds a control token, so where one opens a call, all text is free.
        const NodeId text = grammar_pattern(grammar, shape->marks_tokens ? ANY_TEXT : shape->format->free_text);
        grammar->root = shape->format->fills_answer ? CHOICE(grammar, text, grammar->root)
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
