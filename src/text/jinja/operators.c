// Binary operators and signs, with Python's rules.
#include <math.h>

#include "base/sizes.h"
#include "text/jinja/print.h"

const char *operator_spelling(Operator op) {
    static const char *const SPELLINGS[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return SPELLINGS[op];
}

static Value multiply_integers(Runtime *run, Integer a, Integer b) {
    uint64_t magnitude;
    if (!checked_multiply((uint64_t)(a < 0 ? -a : a), (uint64_t)(b < 0 ? -b : b), &magnitude))
        runtime_fail_limit(run, "bits in an integer", 64);
    return value_integer(a * b);
}

static Value raise_integer(Runtime *run, Integer base, Integer exponent) {
    // By the 65th power a base has overflowed, or is one whose powers alternate at most.
    const int factors = (int)(exponent > 65 ? 64 + exponent % 2 : exponent);
    runtime_spend(run, (uint64_t)factors);
    Value power = value_integer(1);
    for (int i = 0; i < factors; i++)
        power = multiply_integers(run, power.integer, base);
    return power;
}

static Value apply_to_integers(Runtime *run, Operator op, Integer a, Integer b) {
    switch (op) {
    case OPERATOR_ADD:
        return value_checked_integer(run, a + b);
    case OPERATOR_SUBTRACT:
        return value_checked_integer(run, a - b);
    case OPERATOR_MULTIPLY:
        return multiply_integers(run, a, b);
    case OPERATOR_POWER:
        return raise_integer(run, a, b);
    default: {
        const Integer quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
        return value_integer(op == OPERATOR_MODULO ? a - quotient * b : quotient);
    }
    }
}

static double apply_to_reals(Operator op, double a, double b) {
    switch (op) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        if (rest != 0 && (rest < 0) != (b < 0))
            rest += b;
        return op == OPERATOR_MODULO ? copysign(rest, b) : copysign(round((a - rest) / b), a / b);
    }
    }
}

static Value apply_to_numbers(Runtime *run, Operator op, Value left, Value right) {
    const double a = value_as_real(run, left), b = value_as_real(run, right);
    const bool divides = op == OPERATOR_DIVIDE || op == OPERATOR_FLOOR_DIVIDE || op == OPERATOR_MODULO;
    const bool inverts = op == OPERATOR_POWER && b < 0;
    if ((divides && b == 0) || (inverts && a == 0))
        runtime_fail(run, "division by zero");
    if (op == OPERATOR_POWER && a < 0 && b > floor(b))
        runtime_fail(run, "cannot raise a negative number to a fraction");
    const bool exact = value_is_integer(left) && value_is_integer(right) && op != OPERATOR_DIVIDE && !inverts;
    const Value result =
        exact ? apply_to_integers(run, op, left.integer, right.integer) : value_float(apply_to_reals(op, a, b));
    return value_with_origin(result, MAX(left.origin, right.origin));
}

static Value add_strings(Runtime *run, Value left, Value right) {
    if (left.markup != right.markup) {
        left = value_escape(run, left);
        right = value_escape(run, right);
    }
    string_extend(run, &left, right.text);
    return left;
}

static Value repeat(Runtime *run, Value value, int64_t times) {
    if (value.kind == VALUE_STRING) {
        const size_t start = output_position(run);
        for (int64_t i = 0; i < times && value.text.length; i++)
            output_text(run, value.text);
        return value_string(output_take(run, start));
    }
    Value repeated = {.kind = value.kind};
    for (int64_t i = 0; i < times && value.list.count; i++)
        list_extend(run, &repeated, value.list);
    return repeated;
}

static bool is_repeatable(Value value) {
    return value.kind == VALUE_STRING || value_is_list(value);
}

static Value apply_arithmetic(Runtime *run, Operator op, Value left, Value right) {
    if (value_is_number(left) && value_is_number(right))
        return apply_to_numbers(run, op, left, right);
    if (op == OPERATOR_ADD && left.kind == VALUE_STRING && right.kind == VALUE_STRING)
        return add_strings(run, left, right);
    if (op == OPERATOR_ADD && value_is_list(left) && left.kind == right.kind) {
        list_extend(run, &left, right.list);
        return left;
    }
    if (op == OPERATOR_MULTIPLY && is_repeatable(left) && value_is_integer(right))
        return repeat(run, left, value_as_index(run, right));
    if (op == OPERATOR_MULTIPLY && value_is_integer(left) && is_repeatable(right))
        return repeat(run, right, value_as_index(run, left));
    if (op == OPERATOR_MODULO && left.kind == VALUE_STRING)
        return value_string(format_percent(run, left.text, right));
    if (left.kind == VALUE_UNDEFINED || right.kind == VALUE_UNDEFINED)
        value_fail_type(run, left.kind == VALUE_UNDEFINED ? left : right, "a value");
    runtime_fail(run, "cannot apply %s to %s and %s", operator_spelling(op), value_type_name(left),
                 value_type_name(right));
}

Value operator_apply(Runtime *run, Operator op, Value left, Value right) {
    switch (op) {
    case OPERATOR_JOIN:
        if (left.kind != VALUE_STRING || left.markup)
            left = value_string(value_text(run, left));
        string_extend(run, &left, value_text(run, right));
        return left;
    case OPERATOR_EQUAL:
    case OPERATOR_NOT_EQUAL:
        return value_bool(value_equal(run, &left, &right) == (op == OPERATOR_EQUAL));
    case OPERATOR_LESS:
        return value_bool(value_order(run, &left, &right) == ORDER_LESS);
    case OPERATOR_LESS_EQUAL:
        return value_bool(value_order(run, &left, &right) & (ORDER_LESS | ORDER_EQUAL));
    case OPERATOR_GREATER:
        return value_bool(value_order(run, &left, &right) == ORDER_GREATER);
    case OPERATOR_GREATER_EQUAL:
        return value_bool(value_order(run, &left, &right) & (ORDER_GREATER | ORDER_EQUAL));
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return value_bool(value_contains(run, right, left) == (op == OPERATOR_IN));
    default:
        return apply_arithmetic(run, op, left, right);
    }
}

Value value_signed(Runtime *run, Value number, int sign) {
    if (!value_is_number(number))
        value_fail_type(run, number, "a number");
    return apply_to_numbers(run, OPERATOR_MULTIPLY, number, value_integer(sign));
}
