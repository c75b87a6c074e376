// What Jinja calls tests: the words after `is`.
#include "text/jinja/builtins.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    INTEGERS = KIND(INTEGER) | KIND(BIG_INTEGER),
    // Jinja's undefined value has a length, items and a call, if only to fail in them.
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    CALLABLES = KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP),
};

// The variant is a set of kinds.
static Value test_kind(Runtime *run, const Call *call) {
    (void)run;
    return value_bool(call->variant & (1 << call->self.kind));
}

static Value test_boolean(Runtime *run, const Call *call) {
    (void)run;
    return value_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static Value test_operator(Runtime *run, const Call *call) {
    return operator_apply(run, (Operator)call->variant, call->self, call->values[0]);
}

// The variant is the remainder, and the divisor is 2 unless given.
static Value test_remainder(Runtime *run, const Call *call) {
    const Value divisor = call->values[0].kind == VALUE_ABSENT ? value_integer(2) : call->values[0];
    const Value remainder = operator_apply(run, OPERATOR_MODULO, call->self, divisor);
    return operator_apply(run, OPERATOR_EQUAL, remainder, value_integer(call->variant));
}

static Value test_same(Runtime *run, const Call *call) {
    const Value *a = &call->self, *b = &call->values[0];
    if (a->kind != b->kind || a->kind == VALUE_UNDEFINED)
        return value_bool(false);
    if (a->kind == VALUE_DICT)
        return value_bool(a->dict == b->dict);
    if (value_is_list(*a))
        return value_bool(a->list.items == b->list.items && a->list.count == b->list.count);
    return value_bool(value_equal(run, a, b));
}

#define COMPARISON(name, op) {name, test_operator, {"other"}, .required = 1, .variant = OPERATOR_##op}

const Builtin JINJA_TESTS[] = {
    {"boolean", test_kind, .variant = KIND(BOOL)},
    {"callable", test_kind, .variant = CALLABLES},
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"divisibleby", test_remainder, {"num"}, .required = 1},
    {"even", test_remainder, .variant = 0},
    {"false", test_boolean, .variant = false},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"integer", test_kind, .variant = INTEGERS},
    {"iterable", test_kind, .variant = SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"number", test_kind, .variant = KIND(BOOL) | INTEGERS | KIND(FLOAT)},
    {"odd", test_remainder, .variant = 1},
    {"sameas", test_same, {"other"}, .required = 1},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"string", test_kind, .variant = KIND(STRING)},
    {"true", test_boolean, .variant = true},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    COMPARISON("==", EQUAL),
    COMPARISON("eq", EQUAL),
    COMPARISON("equalto", EQUAL),
    COMPARISON("!=", NOT_EQUAL),
    COMPARISON("ne", NOT_EQUAL),
    COMPARISON("<", LESS),
    COMPARISON("lt", LESS),
    COMPARISON("lessthan", LESS),
    COMPARISON("<=", LESS_EQUAL),
    COMPARISON("le", LESS_EQUAL),
    COMPARISON(">", GREATER),
    COMPARISON("gt", GREATER),
    COMPARISON("greaterthan", GREATER),
    COMPARISON(">=", GREATER_EQUAL),
    COMPARISON("ge", GREATER_EQUAL),
    COMPARISON("in", IN),
    {0},
};
