#include "base/json.h"

#include <ctype.h>
#include <json-c/json_visit.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"

enum { MAX_FILE_BYTES = 256 << 20 };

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

// json-c takes NaN, "1." and the like, which clients do not, and would write them back as they were spelled.
// NOLINTNEXTLINE(readability-non-const-parameter): json-c's type
static int respell_number(json_object *value, int flags, json_object *parent, const char *key, size_t *index,
                          void *user) {
    (void)flags, (void)parent, (void)key, (void)index, (void)user;
    if (!json_object_is_type(value, json_type_double))
        return JSON_C_VISIT_RETURN_CONTINUE;
    const char *spelling = json_object_get_userdata(value);
    if (spelling && json_is_number(slice_of(spelling)))
        return JSON_C_VISIT_RETURN_CONTINUE;
    json_object_set_serializer(value, NULL, NULL, NULL);
    if (isfinite(json_object_get_double(value)))
        return JSON_C_VISIT_RETURN_CONTINUE;
    char *null = strdup("null"); // owned, as a copy of the value would take it to be
    if (!null)
        return JSON_C_VISIT_RETURN_ERROR;
    json_object_set_serializer(value, json_object_userdata_to_json_string, null, json_object_free_userdata);
    return JSON_C_VISIT_RETURN_CONTINUE;
}

static bool parse(const char *text, size_t length, json_object **out, Error *err) {
    const size_t start = utf8_mark_length(text, length);
    *out = NULL;
    if (length > INT_MAX)
        return FAIL(err, ERROR_LIMIT, "JSON text is larger than 2 GiB");
    json_tokener *parser = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!parser)
        return FAIL_MEMORY(err);
    json_tokener_set_flags(parser, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *value = json_tokener_parse_ex(parser, length ? text + start : "", (int)(length - start));
    const size_t end = start + json_tokener_get_parse_end(parser);
    if (json_tokener_get_error(parser) == json_tokener_continue) // a bare number has no end until it is given one
        value = json_tokener_parse_ex(parser, "", 1);
    enum json_tokener_error status = json_tokener_get_error(parser);
    json_tokener_free(parser);
    if (status == json_tokener_success && end < length) // the parser stops quietly at a NUL
        status = json_tokener_error_parse_unexpected;
    if (status == json_tokener_success) {
        *out = value;
        return true;
    }
    json_object_put(value);
    if (status == json_tokener_error_depth)
        return FAIL(err, ERROR_LIMIT, "JSON is nested more than %d deep", JSON_MAX_DEPTH);
    return FAIL(err, ERROR_INVALID, "invalid JSON at byte %zu: %s", end, json_tokener_error_desc(status));
}

// Numbers are respelled here, and not in json_write, because two threads may write values that share a part.
bool json_parse(const char *text, size_t length, json_object **out, Error *err) {
    if (!parse(text, length, out, err))
        return false;
    if (json_c_visit(*out, 0, respell_number, NULL) == 0)
        return true;
    json_object_put(*out);
    *out = NULL;
    return FAIL_MEMORY(err);
}

json_object *json_read_file(const char *path, Error *err) {
    Buffer text = {0};
    json_object *root = NULL;
    if (file_read_all(path, MAX_FILE_BYTES, &text, err)) {
        if (!parse(text.data, text.length, &root, err)) {
            error_prefix(err, "%s", path);
        } else if (!json_object_is_type(root, json_type_object)) {
            error_set(err, ERROR_BAD_FILE, "%s does not hold a JSON object", path);
            json_object_put(root);
            root = NULL;
        }
    }
    buffer_free(&text);
    return root;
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

bool json_set(json_object **object, const char *key, json_object *value) {
    if (!*object)
        *object = json_object_new_object();
    if (*object && value && json_object_object_add(*object, key, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

// Leaves out `margin` bytes at each end.
static void write_inside(json_object *value, size_t margin, Buffer *out) {
    size_t length;
    const char *text = json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    if (text)
        buffer_append(out, text + margin, length - 2 * margin);
    else
        out->failed = true;
}

void json_write(json_object *value, Buffer *out) {
    write_inside(value, 0, out);
}

void json_write_escaped(Slice text, Buffer *out) {
    json_object *string = json_object_new_string_len(text.length ? text.data : "", (int)text.length);
    if (string)
        write_inside(string, 1, out);
    else
        out->failed = true;
    json_object_put(string);
}
