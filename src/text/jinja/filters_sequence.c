// Filters that go through the items of a list, mapping or string.
#include <stdlib.h>

#include "base/sizes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static Value list_value(List list) {
    return (Value){.kind = VALUE_LIST, .list = list};
}

static Value follow_key(Runtime *run, Value item, Value key, Value fallback) {
    const Value found = value_item(run, item, key);
    return found.kind == VALUE_UNDEFINED && value_is_given(fallback) ? fallback : found;
}

// Follows a path such as "function.name" or "0". `fallback`, if given, stands in for what is undefined.
static Value follow_path(Runtime *run, Value item, Value path, Value fallback) {
    if (path.kind != VALUE_STRING)
        return value_is_given(path) ? follow_key(run, item, path, fallback) : item;
    for (size_t at = 0; at <= path.text.length;) {
        const size_t dot = text_find(run, path.text, at, text_of("."));
        const Text part = text_cut(path.text, at, MIN(dot, path.text.length));
        const char *name = text_terminate(run, part);
        const bool is_index = part.length && strspn(name, "0123456789") == part.length;
        item = follow_key(run, item, is_index ? value_integer(strtoull(name, NULL, 10)) : value_string(part), fallback);
        at += part.length + 1;
    }
    return item;
}

// What each item is compared, joined or summed by.
static List item_keys(Runtime *run, List items, Value path, bool keep_case) {
    Value *keys = runtime_allocate(run, items.count, sizeof *keys);
    for (size_t i = 0; i < items.count; i++) {
        keys[i] = follow_path(run, items.items[i], path, NONE);
        if (keys[i].kind == VALUE_STRING && !keep_case)
            keys[i] = value_string(text_change_case(run, keys[i].text, CASE_LOWER));
    }
    return (List){keys, items.count};
}

// Not qsort: it is not stable, and a comparison that fails could not jump out of it.
static void merge_sort(Runtime *run, const Value *keys, Order ahead, size_t *order, size_t *scratch, size_t count) {
    if (count < 2)
        return;
    const size_t half = count / 2;
    merge_sort(run, keys, ahead, order, scratch, half);
    merge_sort(run, keys, ahead, order + half, scratch, count - half);
    memcpy(scratch, order, half * sizeof *order);
    for (size_t left = 0, right = half, at = 0; left < half; at++) {
        const bool overtakes = right < count && !value_equal(run, &keys[order[right]], &keys[scratch[left]]) &&
                               value_order(run, &keys[order[right]], &keys[scratch[left]]) == ahead;
        order[at] = overtakes ? order[right++] : scratch[left++];
    }
}

List list_sort(Runtime *run, List items, List keys, bool descending) {
    size_t *order = runtime_allocate(run, items.count, 2 * sizeof *order);
    for (size_t i = 0; i < items.count; i++)
        order[i] = i;
    merge_sort(run, keys.items, descending ? ORDER_GREATER : ORDER_LESS, order, order + items.count, items.count);
    Value *sorted = runtime_allocate(run, items.count, sizeof *sorted);
    for (size_t i = 0; i < items.count; i++)
        sorted[i] = items.items[order[i]];
    return (List){sorted, items.count};
}

// An attribute such as "age,name" is several paths. The sort is stable, so it takes them in turn from the last.
static Value filter_sort(Runtime *run, const Call *call) {
    List items = value_items(run, call->self);
    for (Value paths = call->values[2];;) {
        const size_t comma =
            paths.kind == VALUE_STRING ? text_find_last(run, paths.text, text_of(",")) : TEXT_NOT_FOUND;
        const bool is_first = comma == TEXT_NOT_FOUND;
        const Value path = is_first ? paths : value_string(text_cut(paths.text, comma + 1, paths.text.length));
        const List keys = item_keys(run, items, path, value_truth(call->values[1]));
        items = list_sort(run, items, keys, value_truth(call->values[0]));
        if (is_first)
            return list_value(items);
        paths.text.length = comma;
    }
}

static Value filter_dictsort(Runtime *run, const Call *call) {
    const List pairs = dict_pairs(run, value_as_dict(run, call->self)).list;
    const Text by = value_is_given(call->values[1]) ? value_as_text(run, call->values[1]) : text_of("key");
    if (!text_is(by, "key") && !text_is(by, "value"))
        runtime_fail(run, "dictsort sorts by key or by value");
    const List keys = item_keys(run, pairs, value_integer(text_is(by, "value")), value_truth(call->values[0]));
    return list_value(list_sort(run, pairs, keys, value_truth(call->values[2])));
}

static Value filter_unique(Runtime *run, const Call *call) {
    const List items = value_items(run, call->self);
    const List keys = item_keys(run, items, call->values[1], value_truth(call->values[0]));
    Value unique = {.kind = VALUE_GENERATOR};
    Dict seen = {0};
    for (size_t i = 0; i < items.count; i++) {
        dict_set(run, &seen, keys.items[i], NONE);
        if (seen.count > unique.list.count)
            list_append(run, &unique, items.items[i]);
    }
    return unique;
}

// The variant is the Order that wins.
static Value filter_extreme(Runtime *run, const Call *call) {
    const List items = value_items(run, call->self);
    const List keys = item_keys(run, items, call->values[1], value_truth(call->values[0]));
    size_t best = 0;
    for (size_t i = 1; i < items.count; i++)
        if (value_order(run, &keys.items[i], &keys.items[best]) == (Order)call->variant)
            best = i;
    return items.count ? items.items[best] : value_undefined(text_of("item of an empty list"));
}

static Value filter_sum(Runtime *run, const Call *call) {
    const List terms = item_keys(run, value_items(run, call->self), call->values[0], true);
    Value sum = value_is_given(call->values[1]) ? call->values[1] : value_integer(0);
    for (size_t i = 0; i < terms.count; i++)
        sum = operator_apply(run, OPERATOR_ADD, sum, terms.items[i]);
    return sum;
}

static Value filter_join(Runtime *run, const Call *call) {
    const List parts = item_keys(run, value_items(run, call->self), call->values[1], true);
    const Text separator = call->values[0].kind == VALUE_ABSENT ? text_of("") : value_text(run, call->values[0]);
    return value_string(list_join(run, parts, separator));
}

static Value filter_length(Runtime *run, const Call *call) {
    return value_integer(value_length(run, call->self));
}

static Value filter_list(Runtime *run, const Call *call) {
    return list_value(value_items(run, call->self));
}

static Value filter_items(Runtime *run, const Call *call) {
    const Value pairs =
        call->self.kind == VALUE_UNDEFINED ? EMPTY_LIST : dict_pairs(run, value_as_dict(run, call->self));
    return value_with_kind(pairs, VALUE_GENERATOR);
}

// The variant is the index: 0 or -1.
static Value filter_end(Runtime *run, const Call *call) {
    if (call->self.kind == VALUE_STRING)
        return value_item(run, call->self, value_integer(call->variant));
    const Value sequence = value_sequence(run, call->self);
    const size_t count = value_count(sequence);
    return count ? value_at(sequence, call->variant ? count - 1 : 0)
                 : value_undefined(text_of("item of an empty list"));
}

static Value filter_reverse(Runtime *run, const Call *call) {
    const ValueKind kind = call->self.kind;
    const Value forward = kind == VALUE_STRING ? call->self : filter_list(run, call);
    const Value backward = value_slice(run, forward, NONE, NONE, value_integer(-1));
    return kind == VALUE_STRING || kind == VALUE_GENERATOR ? backward : value_with_kind(backward, VALUE_GENERATOR);
}

// select, reject and map take anything false, none included, as empty.
static List items_if_any(Runtime *run, Value value) {
    return value_truth(value) ? value_items(run, value) : (List){0};
}

static Value take_first(Runtime *run, Arguments *arguments) {
    const List all = arguments->positional;
    if (!all.count)
        runtime_fail(run, "the filter needs an argument");
    arguments->positional = (List){all.items + 1, all.count - 1};
    return all.items[0];
}

// Applies the test or filter that the first argument names, with the other arguments.
static Value apply_named(Runtime *run, bool is_test, Value item, Arguments arguments) {
    const Text name = value_as_text(run, take_first(run, &arguments));
    const Builtin *builtin = is_test ? builtin_find(JINJA_TESTS, name) : builtin_filter(name);
    if (!builtin)
        runtime_fail(run, "unknown %s '%.*s'", is_test ? "test" : "filter", TEXT_QUOTE(name));
    return builtin_call(run, builtin, item, &arguments);
}

static Value filter_select(Runtime *run, const Call *call) {
    Arguments test = call->rest;
    const Value path = call->variant & BY_ATTRIBUTE ? take_first(run, &test) : NONE;
    const List items = items_if_any(run, call->self);
    Value kept = {.kind = VALUE_GENERATOR};
    for (size_t i = 0; i < items.count; i++) {
        const Value tested = follow_path(run, items.items[i], path, NONE);
        const bool passes = value_truth(test.positional.count ? apply_named(run, true, tested, test) : tested);
        if (passes != (bool)(call->variant & REJECTS))
            list_append(run, &kept, items.items[i]);
    }
    return kept;
}

static Value keyword(Runtime *run, const Call *call, const char *name) {
    const Value key = value_string(text_of(name));
    const Value *found = dict_find(run, &call->rest.keywords, &key);
    return found ? *found : NONE;
}

static Value filter_map(Runtime *run, const Call *call) {
    const Value path = keyword(run, call, "attribute"), fallback = keyword(run, call, "default");
    const bool by_attribute = !call->rest.positional.count && value_is_given(path);
    const List items = items_if_any(run, call->self);
    Value mapped = {.kind = VALUE_GENERATOR};
    for (size_t i = 0; i < items.count; i++)
        list_append(run, &mapped,
                    by_attribute ? follow_path(run, items.items[i], path, fallback)
                                 : apply_named(run, false, items.items[i], call->rest));
    return mapped;
}

const Builtin SEQUENCE_FILTERS[] = {
    {"count", .function = filter_length},
    {"dictsort", filter_dictsort, .parameters = {"case_sensitive", "by", "reverse"}},
    {"first", filter_end, .variant = 0},
    {"items", .function = filter_items},
    {"join", filter_join, .parameters = {"d", "attribute"}},
    {"last", filter_end, .variant = -1},
    {"length", .function = filter_length},
    {"list", .function = filter_list},
    {"map", filter_map, .variadic = true},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_GREATER},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_LESS},
    {"reject", filter_select, .variant = REJECTS, .variadic = true},
    {"rejectattr", filter_select, .variant = REJECTS | BY_ATTRIBUTE, .variadic = true},
    {"reverse", .function = filter_reverse},
    {"select", filter_select, .variadic = true},
    {"selectattr", filter_select, .variant = BY_ATTRIBUTE, .variadic = true},
    {"sort", filter_sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, .parameters = {"attribute", "start"}},
    {"unique", filter_unique, .parameters = {"case_sensitive", "attribute"}},
    {0},
};
