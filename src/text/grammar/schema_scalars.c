// What a branch allows of strings and numbers.
#include <math.h>

#include "base/sizes.h"
#include "text/grammar/formats.h"
#include "text/grammar/schema_compiler.h"

enum {
    SPARE_DIGITS = 80,           // how much longer a number may be than its range needs; enough for 256 bits
    MAX_WORK = 60 * 1000 * 1000, // on the automata of one grammar
};

static bool can_afford_automata(const SchemaCompiler *compiler, Error *err) {
    return (compiler->grammar->work <= MAX_WORK && !grammar_is_full(compiler->grammar)) ||
           FAIL(err, ERROR_LIMIT, "is past the limit on one request's patterns and bounds together");
}

TextRule any_string(SchemaCompiler *compiler) {
    Error err;
    const Dfa *dfa = grammar_regex(compiler->grammar, slice_of(""), &err);
    compiler->grammar->failed |= !dfa;
    return (TextRule){.dfa = dfa, .most = UNLIMITED};
}

// `*dfa` is NULL for any text, and stays as it was after a failure.
static bool narrow(SchemaCompiler *compiler, const Dfa **dfa, DfaOperator how, Slice pattern, Error *err) {
    const Dfa *result = can_afford_automata(compiler, err) ? grammar_regex(compiler->grammar, pattern, err) : NULL;
    if (result && *dfa)
        result = grammar_combine(compiler->grammar, *dfa, how, result, err);
    if (result)
        *dfa = result;
    return result;
}

TextRule string_rule(SchemaCompiler *compiler) {
    TextRule rule = {.is_escaped = compiler->form != FORM_BARE};
    count_bounds(compiler, KEY_MIN_LENGTH, &rule.least, &rule.most);
    Error err;
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        json_object *pattern = clause->values[KEY_PATTERN], *name = clause->values[KEY_FORMAT];
        if (pattern && !narrow(compiler, &rule.dfa, DFA_AND, json_slice(pattern), &err))
            refuse(compiler, clause->schema, KEY_PATTERN, err.code, err.message);
        if (!name)
            continue;
        const StringFormat *format = string_format(json_slice(name));
        if (!format)
            refuse(compiler, clause->schema, KEY_FORMAT, ERROR_UNSUPPORTED, "names a format that cannot be enforced");
        else if (!narrow(compiler, &rule.dfa, DFA_AND, slice_of(format->pattern), &err))
            refuse(compiler, clause->schema, KEY_FORMAT, err.code, err.message);
        else if (format->longest)
            rule.most = MIN(rule.most, format->longest);
    }
    if (!rule.dfa)
        rule.dfa = any_string(compiler).dfa;
    return rule;
}

TextRule text_narrowed(SchemaCompiler *compiler, TextRule rule, DfaOperator how, Buffer *pattern) {
    Error err;
    compiler->grammar->failed |= pattern->failed;
    if (rule.dfa && !narrow(compiler, &rule.dfa, how, (Slice){buffer_string(pattern), pattern->length}, &err))
        refuse(compiler, compiler->clauses[0].schema, KEY_NONE, err.code, err.message);
    buffer_free(pattern);
    return rule;
}

// `direction` is 1 for a lower bound and -1 for an upper one.
static void tighten(SchemaCompiler *compiler, const Clause *clause, Keyword key, bool is_exclusive, Bound *bound,
                    int direction) {
    json_object *number = clause->values[key];
    if (!(json_type_of(number) & TYPE_NUMBER))
        return;
    const Number value = json_number(number);
    if (value.digits.length >= NUMBER_TEXT_SIZE) {
        refuse(compiler, clause->schema, key, ERROR_LIMIT, "has too many digits to enforce");
        return;
    }
    const int order = number_compare(value, bound->number);
    if (order ? (order > 0) == (direction > 0) : is_exclusive)
        *bound = (Bound){value, is_exclusive};
}

// Before draft 6, exclusiveMinimum was a flag on minimum.
static bool is_true(json_object *value) {
    return json_type_of(value) == TYPE_BOOLEAN && json_object_get_boolean(value);
}

TextRule number_rule(SchemaCompiler *compiler, bool is_integer) {
    const NumberRange unbounded = {
        .low.number.value = -INFINITY, .high.number.value = INFINITY, .is_integer = is_integer};
    NumberRange range = unbounded;
    json_object *stepped = NULL; // the last schema with a multipleOf
    for (const Clause *clause = compiler->clauses; clause < compiler->clauses + compiler->clause_count; clause++) {
        tighten(compiler, clause, KEY_MINIMUM, is_true(clause->values[KEY_EXCLUSIVE_MINIMUM]), &range.low, 1);
        tighten(compiler, clause, KEY_MAXIMUM, is_true(clause->values[KEY_EXCLUSIVE_MAXIMUM]), &range.high, -1);
        tighten(compiler, clause, KEY_EXCLUSIVE_MINIMUM, true, &range.low, 1);
        tighten(compiler, clause, KEY_EXCLUSIVE_MAXIMUM, true, &range.high, -1);
        if (!clause->values[KEY_MULTIPLE_OF])
            continue;
        stepped = clause->schema;
        const long double factor = json_number(clause->values[KEY_MULTIPLE_OF]).value;
        if (factor <= 0)
            refuse(compiler, stepped, KEY_MULTIPLE_OF, ERROR_INVALID, "is not above 0");
        else if (!multiple_include(&range.multiple, factor))
            refuse(compiler, stepped, KEY_MULTIPLE_OF, ERROR_LIMIT, "has too many digits to enforce");
    }
    Error err;
    const Dfa *dfa = can_afford_automata(compiler, &err) ? grammar_numbers(compiler->grammar, &range, &err) : NULL;
    if (!dfa) {
        refuse(compiler, stepped ? stepped : compiler->clauses[0].schema, stepped ? KEY_MULTIPLE_OF : KEY_NONE,
               err.code, err.message);
        range.multiple = (Multiple){0};
        dfa = grammar_numbers(compiler->grammar, can_afford_automata(compiler, &err) ? &range : &unbounded, &err);
        compiler->grammar->failed |= !dfa;
    }
    const int32_t shortest = dfa ? MIN(dfa->states[0].shortest, NUMBER_TEXT_SIZE) : 0;
    const int32_t in_bounds = (int32_t)MAX(range.low.number.digits.length, range.high.number.digits.length);
    return (TextRule){.dfa = dfa, .most = MAX(shortest, in_bounds) + SPARE_DIGITS};
}

NodeId text_node(SchemaCompiler *compiler, TextRule rule) {
    Error err;
    NodeId node = NODE_NOTHING;
    if (!rule.dfa || !spend(compiler, 1 + rule.dfa->count / 64))
        return node;
    if (rule.least && !(can_afford_automata(compiler, &err) && grammar_text(compiler->grammar, rule, &node, &err))) {
        const Clause *clause = compiler->clauses + compiler->clause_count - 1;
        while (clause > compiler->clauses && !clause->values[KEY_MIN_LENGTH])
            clause--;
        refuse(compiler, clause->schema, KEY_MIN_LENGTH, err.code, err.message);
        rule.least = 0;
    }
    if (!rule.least && !grammar_text(compiler->grammar, rule, &node, &err))
        compiler->grammar->failed = true;
    return node;
}

bool rule_matches(TextRule rule, Slice text) {
    const int64_t length = rule.dfa ? dfa_match(rule.dfa, text) : -1;
    return length >= rule.least && length <= rule.most;
}
