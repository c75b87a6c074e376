// The methods of Python's strings, lists and dicts that leave their object unchanged.
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

// A count of which negative or none means no limit.
static size_t count_limit(Runtime *run, Value count) {
    const int64_t limit = value_is_given(count) ? value_as_index(run, count) : -1;
    return limit < 0 ? SIZE_MAX : (size_t)limit;
}

static Value with_markup(Text text, bool markup) {
    return (Value){.kind = VALUE_STRING, .markup = markup, .text = text};
}

Value builtin_strip(Runtime *run, const Call *call) {
    const bool has_set = value_is_given(call->values[0]);
    const Text set = has_set ? value_as_text(run, call->values[0]) : text_of("");
    const Text stripped = text_strip(run, value_text(run, call->self), has_set ? &set : NULL, (Sides)call->variant);
    return with_markup(stripped, call->self.markup);
}

Value builtin_change_case(Runtime *run, const Call *call) {
    const Text changed = text_change_case(run, value_text(run, call->self), (LetterCase)call->variant);
    return with_markup(changed, call->self.markup && call->variant != CASE_WORDS);
}

// The next match from `at`, given that `seen` came before. An empty part matches once between characters.
static size_t next_match(Runtime *run, Text text, size_t at, Text part, size_t seen) {
    if (part.length || !seen)
        return text_find(run, text, at, part);
    runtime_spend(run, 1);
    return at < text.length ? text_next(text, at) : TEXT_NOT_FOUND;
}

Value builtin_replace(Runtime *run, const Call *call) {
    const Text text = value_text(run, call->self);
    const Text old = value_text(run, call->values[0]), replacement = value_text(run, call->values[1]);
    const size_t limit = count_limit(run, call->values[2]), start = output_position(run);
    size_t at = 0;
    for (size_t seen = 0; seen < limit; seen++) {
        const size_t found = next_match(run, text, at, old, seen);
        if (found == TEXT_NOT_FOUND)
            break;
        output_text(run, text_cut(text, at, found));
        output_text(run, replacement);
        at = found + old.length;
    }
    output_text(run, text_cut(text, at, text.length));
    return value_string(output_take(run, start));
}

static Value string_count(Runtime *run, const Call *call) {
    const Text part = value_as_text(run, call->values[0]);
    for (size_t at = 0, seen = 0;; seen++) {
        const size_t found = next_match(run, call->self.text, at, part, seen);
        if (found == TEXT_NOT_FOUND)
            return value_integer(seen);
        at = found + part.length;
    }
}

static size_t find_from(Runtime *run, Text text, Text part, Sides side) {
    return side == SIDE_LEFT ? text_find(run, text, 0, part) : text_find_last(run, text, part);
}

static Value string_find(Runtime *run, const Call *call) {
    const Text text = call->self.text;
    const size_t found = find_from(run, text, value_as_text(run, call->values[0]), (Sides)call->variant);
    return value_integer(found == TEXT_NOT_FOUND ? -1 : (Integer)text_count(run, text_cut(text, 0, found)));
}

// The white space nearest to one side, or TEXT_NOT_FOUND.
static size_t find_space(Runtime *run, Text text, Sides side) {
    for (size_t at = side == SIDE_LEFT ? 0 : text.length; side == SIDE_LEFT ? at < text.length : at > 0;) {
        runtime_spend(run, 1);
        const size_t character = side == SIDE_LEFT ? at : text_previous(text, at);
        if (point_is_space(text_point(text, character)))
            return character;
        at = side == SIDE_LEFT ? text_next(text, at) : character;
    }
    return TEXT_NOT_FOUND;
}

static Value string_split(Runtime *run, const Call *call) {
    const Sides side = (Sides)call->variant;
    const bool at_spaces = !value_is_given(call->values[0]);
    const Text separator = at_spaces ? text_of("") : value_as_text(run, call->values[0]);
    if (!at_spaces && !separator.length)
        runtime_fail(run, "cannot split at an empty separator");
    Value parts = EMPTY_LIST;
    Text rest = call->self.text;
    for (size_t limit = count_limit(run, call->values[1]);; limit--) {
        if (at_spaces)
            rest = text_strip(run, rest, NULL, side);
        const size_t found = at_spaces ? find_space(run, rest, side) : find_from(run, rest, separator, side);
        if (found == TEXT_NOT_FOUND || !limit)
            break;
        const size_t end = at_spaces ? text_next(rest, found) : found + separator.length;
        const Text before = text_cut(rest, 0, found), after = text_cut(rest, end, rest.length);
        list_append(run, &parts, value_string(side == SIDE_LEFT ? before : after));
        rest = side == SIDE_LEFT ? after : before;
    }
    if (!at_spaces || rest.length)
        list_append(run, &parts, value_string(rest));
    return side == SIDE_LEFT ? parts : value_slice(run, parts, NONE, NONE, value_integer(-1));
}

static Value string_splitlines(Runtime *run, const Call *call) {
    const Text text = call->self.text;
    Value lines = EMPTY_LIST;
    for (size_t at = 0; at < text.length;) {
        const size_t start = at;
        const Text line = text_line(run, text, &at);
        list_append(run, &lines, value_string(value_truth(call->values[0]) ? text_cut(text, start, at) : line));
    }
    return lines;
}

static bool has_affix(Runtime *run, Text text, Text affix, Sides side) {
    runtime_spend_bytes(run, affix.length);
    return affix.length <= text.length && text_has(text, side == SIDE_LEFT ? 0 : text.length - affix.length, affix);
}

static Value string_has_affix(Runtime *run, const Call *call) {
    const List affixes = call->values[0].kind == VALUE_TUPLE ? call->values[0].list : (List){call->values, 1};
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(run, call->self.text, value_as_text(run, affixes.items[i]), (Sides)call->variant))
            return value_bool(true);
    return value_bool(false);
}

static Value string_remove_affix(Runtime *run, const Call *call) {
    const Text text = call->self.text, affix = value_as_text(run, call->values[0]);
    if (!has_affix(run, text, affix, (Sides)call->variant))
        return call->self;
    return value_string(call->variant == SIDE_LEFT ? text_cut(text, affix.length, text.length)
                                                   : text_cut(text, 0, text.length - affix.length));
}

static Value string_join(Runtime *run, const Call *call) {
    const List parts = value_items(run, call->values[0]);
    for (size_t i = 0; i < parts.count; i++)
        value_as_text(run, parts.items[i]);
    return value_string(list_join(run, parts, call->self.text));
}

static Value string_format(Runtime *run, const Call *call) {
    return value_string(format_braces(run, call->self.text, call->rest.positional, &call->rest.keywords));
}

const Builtin STRING_METHODS[] = {
    {"capitalize", builtin_change_case, .variant = CASE_CAPITALIZE},
    {"count", string_count, {"sub"}, .required = 1},
    {"endswith", string_has_affix, {"suffix"}, .required = 1, .variant = SIDE_RIGHT},
    {"find", string_find, {"sub"}, .required = 1, .variant = SIDE_LEFT},
    {"format", string_format, .variadic = true},
    {"join", string_join, {"iterable"}, .required = 1},
    {"lower", builtin_change_case, .variant = CASE_LOWER},
    {"lstrip", builtin_strip, {"chars"}, .variant = SIDE_LEFT},
    {"removeprefix", string_remove_affix, {"prefix"}, .required = 1, .variant = SIDE_LEFT},
    {"removesuffix", string_remove_affix, {"suffix"}, .required = 1, .variant = SIDE_RIGHT},
    {"replace", builtin_replace, {"old", "new", "count"}, .required = 2},
    {"rfind", string_find, {"sub"}, .required = 1, .variant = SIDE_RIGHT},
    {"rsplit", string_split, {"sep", "maxsplit"}, .variant = SIDE_RIGHT},
    {"rstrip", builtin_strip, {"chars"}, .variant = SIDE_RIGHT},
    {"split", string_split, {"sep", "maxsplit"}, .variant = SIDE_LEFT},
    {"splitlines", string_splitlines, .parameters = {"keepends"}},
    {"startswith", string_has_affix, {"prefix"}, .required = 1, .variant = SIDE_LEFT},
    {"strip", builtin_strip, {"chars"}, .variant = SIDE_BOTH},
    {"title", builtin_change_case, .variant = CASE_TITLE},
    {"upper", builtin_change_case, .variant = CASE_UPPER},
    {0},
};

static Value list_count(Runtime *run, const Call *call) {
    size_t count = 0;
    for (size_t i = 0; i < call->self.list.count; i++)
        count += value_equal(run, &call->self.list.items[i], &call->values[0]);
    return value_integer(count);
}

static Value list_index(Runtime *run, const Call *call) {
    for (size_t i = 0; i < call->self.list.count; i++)
        if (value_equal(run, &call->self.list.items[i], &call->values[0]))
            return value_integer(i);
    runtime_fail(run, "the value is not in the list");
}

// Nothing can change a list or a dict, so each is its own copy.
static Value container_copy(Runtime *run, const Call *call) {
    (void)run;
    return call->self;
}

const Builtin LIST_METHODS[] = {
    {"copy", .function = container_copy},
    {"count", list_count, {"value"}, .required = 1},
    {"index", list_index, {"value"}, .required = 1},
    {0},
};

static Value dict_get(Runtime *run, const Call *call) {
    const Value *found = dict_find(run, call->self.dict, &call->values[0]);
    if (found)
        return *found;
    return call->values[1].kind == VALUE_ABSENT ? NONE : call->values[1];
}

static Value dict_items(Runtime *run, const Call *call) {
    return dict_pairs(run, call->self.dict);
}

static Value dict_keys(Runtime *run, const Call *call) {
    return (Value){.kind = VALUE_LIST, .list = value_items(run, call->self)};
}

static Value dict_values(Runtime *run, const Call *call) {
    Value values = EMPTY_LIST;
    for (size_t i = 0; i < call->self.dict->count; i++)
        list_append(run, &values, call->self.dict->entries[i].value);
    return values;
}

const Builtin DICT_METHODS[] = {
    {"copy", .function = container_copy},
    {"get", dict_get, {"key", "default"}, .required = 1},
    {"items", .function = dict_items},
    {"keys", .function = dict_keys},
    {"values", .function = dict_values},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
