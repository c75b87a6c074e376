#include "server/core/field.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

Field field_member(const Field *parent, const char *key) {
    if (parent->asked && json_member(parent->value, key))
        json_set(parent->asked, key, json_object_new_boolean(true));
    return (Field){.value = json_member(parent->value, key), .parent = parent, .key = key};
}

Field field_item(const Field *parent, size_t index) {
    json_object *value = index < json_length(parent->value) ? json_object_array_get_idx(parent->value, index) : NULL;
    return (Field){.value = value, .parent = parent, .index = index};
}

static void append_path(const Field *field, Buffer *path) {
    if (!field->parent)
        return;
    append_path(field->parent, path);
    if (field->key)
        buffer_printf(path, "%s%s", path->length ? "." : "", field->key);
    else
        buffer_printf(path, "[%zu]", field->index);
}

bool field_is(Field field, const char *text) {
    return slice_equals(json_slice(field.value), text);
}

void field_write_path(Field field, char *out, size_t size) {
    Buffer path = {0};
    append_path(&field, &path);
    snprintf(out, size, "%s", buffer_string(&path));
    buffer_free(&path);
}

void field_refuse(Field field, ApiError *error, ErrorCode code, const char *format, ...) {
    field_write_path(field, error->field, sizeof error->field);
    char complaint[256];
    va_list args;
    va_start(args, format);
    vsnprintf(complaint, sizeof complaint, format, args);
    va_end(args);
    error_set(&error->cause, code, "%s %s", field.parent ? error->field : "the request body", complaint);
}

static const char *type_name(json_type type) {
    static const char *const NAMES[] = {
        [json_type_null] = "null",       [json_type_boolean] = "a boolean", [json_type_double] = "a number",
        [json_type_int] = "a number",    [json_type_object] = "an object",  [json_type_array] = "an array",
        [json_type_string] = "a string",
    };
    return NAMES[type];
}

bool field_allow(Field field, json_type type, ApiError *error) {
    return !field.value || json_object_is_type(field.value, type) ||
           REFUSE(field, error, ERROR_INVALID, "must be %s, not %s", type_name(type),
                  type_name(json_object_get_type(field.value)));
}

bool field_require(Field field, json_type type, ApiError *error) {
    if (!field.value)
        return REFUSE(field, error, ERROR_INVALID, "is required, and must be %s", type_name(type));
    return field_allow(field, type, error);
}

bool field_read_bool(Field field, bool *out, ApiError *error) {
    if (!field_allow(field, json_type_boolean, error))
        return false;
    if (field.value)
        *out = json_object_get_boolean(field.value);
    return true;
}

bool field_read_negated(Field field, bool usual, bool *out, ApiError *error) {
    const bool ok = field_read_bool(field, &usual, error);
    *out = !usual;
    return ok;
}

// NaN, which is in no range, for a value of another type.
static double number_of(Field field) {
    const json_type type = json_object_get_type(field.value);
    return type == json_type_int || type == json_type_double ? json_object_get_double(field.value) : NAN;
}

bool field_read_int(Field field, int minimum, int maximum, int *out, ApiError *error) {
    if (!field.value)
        return true;
    const double number = number_of(field);
    if (!(number >= minimum && number <= maximum && number == floor(number)))
        return REFUSE(field, error, ERROR_INVALID, "must be a whole number from %d to %d", minimum, maximum);
    *out = (int)number;
    return true;
}

bool field_read_float(Field field, double minimum, double maximum, float *out, ApiError *error) {
    if (!field.value)
        return true;
    const double number = number_of(field);
    if (!(number >= minimum && number <= maximum))
        return REFUSE(field, error, ERROR_INVALID, "must be a number from %g to %g", minimum, maximum);
    *out = (float)number;
    return true;
}

bool field_append_text(Field field, Buffer *out, ApiError *error) {
    if (!field.value)
        return true;
    if (!field_allow(field, json_type_string, error))
        return false;
    const Slice text = json_slice(field.value);
    buffer_append(out, text.data, text.length);
    return !out->failed || FAIL_MEMORY(&error->cause);
}
