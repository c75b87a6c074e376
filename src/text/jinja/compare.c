// Equality, order and membership. Origins play no part in them.
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/sizes.h"
#include "text/jinja/value.h"

#define ORDER_OF(a, b) ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : (a) == (b) ? ORDER_EQUAL : ORDER_NAN)

// A long double holds every Integer exactly.
static long double exact_value(const Value *number) {
    return number->kind == VALUE_FLOAT ? number->real : (long double)number->integer;
}

// A float that is near a big integer is whole, so its digits settle the order.
static Order order_by_digits(Runtime *run, const Value *a, const Value *b) {
    char spelled[DBL_MAX_10_EXP + 3];
    const Value *other = a->kind == VALUE_BIG_INTEGER ? b : a;
    if (other->kind == VALUE_FLOAT && !isfinite(other->real))
        return other == a ? ORDER_OF(other->real, 0) : ORDER_OF(0, other->real);
    if (other->kind != VALUE_BIG_INTEGER)
        snprintf(spelled, sizeof spelled, "%.0Lf", exact_value(other));
    const Text left = a->kind == VALUE_BIG_INTEGER ? a->text : text_of(spelled);
    const Text right = b->kind == VALUE_BIG_INTEGER ? b->text : text_of(spelled);
    runtime_spend(run, 100 + left.length / 64);
    const int sign = *left.bytes == '-' ? -1 : 1;
    if ((*left.bytes == '-') != (*right.bytes == '-'))
        return ORDER_OF(sign, 0);
    const int size = left.length == right.length  ? memcmp(left.bytes, right.bytes, left.length)
                     : left.length > right.length ? 1
                                                  : -1;
    return ORDER_OF(sign * size, 0);
}

static Order order_numbers(Runtime *run, const Value *a, const Value *b) {
    if (a->kind == VALUE_BIG_INTEGER || b->kind == VALUE_BIG_INTEGER)
        return order_by_digits(run, a, b);
    if (a->kind != VALUE_FLOAT && b->kind != VALUE_FLOAT)
        return ORDER_OF(a->integer, b->integer);
    return ORDER_OF(exact_value(a), exact_value(b));
}

// UTF-8 sorts by code point.
static Order order_texts(Runtime *run, const Text *a, const Text *b) {
    const size_t shared = MIN(a->length, b->length);
    runtime_spend(run, shared / 64);
    const int difference = memcmp(a->bytes, b->bytes, shared);
    return difference ? ORDER_OF(difference, 0) : ORDER_OF(a->length, b->length);
}

static size_t equal_prefix(Runtime *run, const Value *a, const Value *b) {
    const size_t shared = MIN(value_count(*a), value_count(*b));
    for (size_t i = 0; i < shared; i++) {
        const Value left = value_at(*a, i), right = value_at(*b, i);
        if (!value_equal(run, &left, &right))
            return i;
    }
    return shared;
}

static bool equal_dicts(Runtime *run, const Dict *a, const Dict *b) {
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const Value *other = dict_find(run, b, &a->entries[i].key);
        if (!other || !value_equal(run, &a->entries[i].value, other))
            return false;
    }
    return true;
}

static bool equal_of_one_kind(Runtime *run, const Value *a, const Value *b) {
    switch (a->kind) {
    case VALUE_STRING:
        return a->text.length == b->text.length && order_texts(run, &a->text, &b->text) == ORDER_EQUAL;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return value_count(*a) == value_count(*b) && equal_prefix(run, a, b) == value_count(*a);
    case VALUE_GENERATOR:
        return a->list.items == b->list.items;
    case VALUE_DICT:
        return a->dict == b->dict || equal_dicts(run, a->dict, b->dict);
    case VALUE_NAMESPACE:
        return a->dict == b->dict;
    case VALUE_LOOP:
        return a->loop == b->loop;
    case VALUE_MACRO:
        return a->macro.definition == b->macro.definition;
    case VALUE_FUNCTION:
        return a->function.builtin == b->function.builtin;
    default:
        return true;
    }
}

bool value_equal(Runtime *run, const Value *a, const Value *b) {
    runtime_enter(run);
    const bool equal = value_is_any_number(*a) && value_is_any_number(*b)
                           ? order_numbers(run, a, b) == ORDER_EQUAL
                           : a->kind == b->kind && equal_of_one_kind(run, a, b);
    runtime_leave(run);
    return equal;
}

static Order order_lists(Runtime *run, const Value *a, const Value *b) {
    runtime_enter(run);
    const size_t at = equal_prefix(run, a, b);
    const Order order = at < a->list.count && at < b->list.count
                            ? value_order(run, &a->list.items[at], &b->list.items[at])
                            : ORDER_OF(a->list.count, b->list.count);
    runtime_leave(run);
    return order;
}

Order value_order(Runtime *run, const Value *a, const Value *b) {
    runtime_spend(run, 1);
    if (value_is_any_number(*a) && value_is_any_number(*b))
        return order_numbers(run, a, b);
    if (a->kind == VALUE_STRING && b->kind == VALUE_STRING)
        return order_texts(run, &a->text, &b->text);
    if (a->kind == b->kind && value_is_list(*a))
        return order_lists(run, a, b);
    if (a->kind == VALUE_UNDEFINED || b->kind == VALUE_UNDEFINED)
        value_fail_type(run, a->kind == VALUE_UNDEFINED ? *a : *b, "a value");
    runtime_fail(run, "cannot order %s and %s", value_type_name(*a), value_type_name(*b));
}

bool value_contains(Runtime *run, Value container, Value item) {
    if (container.kind == VALUE_STRING)
        return text_find(run, container.text, 0, value_as_text(run, item)) != TEXT_NOT_FOUND;
    if (container.kind == VALUE_DICT)
        return dict_find(run, container.dict, &item) != NULL;
    const Value sequence = value_sequence(run, container);
    for (size_t i = 0; i < value_count(sequence); i++) {
        const Value candidate = value_at(sequence, i);
        if (value_equal(run, &candidate, &item))
            return true;
    }
    return false;
}
