#include "base/json.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool skip_digits(const char **at, const char *end) {
    const char *start = *at;
    while (*at < end && isdigit((unsigned char)**at))
        ++*at;
    return *at > start;
}

static bool skip_one(const char **at, const char *end, const char *choices) {
    const bool is_there = *at < end && **at && strchr(choices, **at);
    *at += is_there;
    return is_there;
}

bool json_is_number(Slice text) {
    const char *at = text.data, *end = at + text.length;
    skip_one(&at, end, "-");
    if (!(skip_one(&at, end, "0") || skip_digits(&at, end)) || (skip_one(&at, end, ".") && !skip_digits(&at, end)))
        return false;
    if (!skip_one(&at, end, "eE"))
        return at == end;
    skip_one(&at, end, "+-");
    return skip_digits(&at, end) && at == end;
}

Slice json_big_integer(json_object *value) {
    const char *spelling = json_object_is_type(value, json_type_double) ? json_object_get_userdata(value) : NULL;
    return slice_of(spelling && !strpbrk(spelling, ".eE") ? spelling : "");
}

const char *json_long_spelling(json_object *value) {
    const char *spelling = json_object_is_type(value, json_type_double) ? json_object_get_userdata(value) : NULL;
    size_t digits = 0, significant = 0;
    for (const char *at = spelling; at && *at && *at != 'e' && *at != 'E'; at++) {
        digits += isdigit((unsigned char)*at) && (digits || *at != '0');
        significant = *at >= '1' && *at <= '9' ? digits : significant;
    }
    return significant > DBL_DIG || (significant && !isnormal(json_object_get_double(value))) ? spelling : NULL;
}

json_object *json_member(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

const char *json_member_string(json_object *object, const char *key) {
    json_object *value = json_member(object, key);
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

Slice json_slice(json_object *value) {
    if (!json_object_is_type(value, json_type_string))
        return slice_of("");
    return (Slice){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

size_t json_length(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

// A new key goes straight into the table, since json_object_object_add leaks its copy when that cannot grow.
bool json_add(json_object *object, const char *key, json_object *value) {
    struct lh_table *table = json_object_get_object(object);
    const unsigned long hash = lh_get_hash(table, key);
    if (lh_table_lookup_entry_w_hash(table, key, hash))
        return json_object_object_add(object, key, value) == 0;
    char *copy = strdup(key);
    if (copy && lh_table_insert_w_hash(table, copy, value, hash, 0) == 0)
        return true; // NOLINT(clang-analyzer-unix.Malloc): the table owns the copy
    free(copy);
    json_object_put(value);
    return false;
}

bool json_set(json_object **object, const char *key, json_object *value) {
    if (!*object)
        *object = json_object_new_object();
    if (*object && value)
        return json_add(*object, key, value);
    json_object_put(value);
    return false;
}

static void append_replacing(Slice text, Slice old, Slice new, Buffer *out) {
    const char *at = text.data, *end = at + text.length;
    while (at < end) {
        const char *found = memmem(at, (size_t)(end - at), old.data, old.length);
        if (!found)
            break;
        buffer_append(out, at, (size_t)(found - at));
        buffer_append(out, new.data, new.length);
        at = found + old.length;
    }
    buffer_append(out, at, (size_t)(end - at));
}

void json_key_encode(Slice name, Buffer *out) {
    append_replacing(name, (Slice){"", 1}, slice_of(JSON_NUL_IN_KEY), out);
}

void json_key_decode(const char *key, Buffer *out) {
    append_replacing(slice_of(key), slice_of(JSON_NUL_IN_KEY), (Slice){"", 1}, out);
}
