// Typed reading of a JSON body, with errors that name the field.
#pragma once

#include "base/json.h"
#include "server/http/api_error.h"

// A value and the way to it. The body itself has no parent.
typedef struct Field {
    json_object *value; // NULL when absent or null
    const struct Field *parent;
    const char *key; // NULL for an array's item
    size_t index;
    json_object **asked; // if set, the keys that are looked up in this object are added to that one
} Field;

// A member or an item borrows its `parent`.
Field field_member(const Field *parent, const char *key);
Field field_item(const Field *parent, size_t index);

// Whether the field's value is this string.
bool field_is(Field field, const char *text);

// Such as "messages[1].role", cut to fit.
void field_write_path(Field field, char *out, size_t size);

// The message follows the field's path: "must be ...".
void field_refuse(Field field, ApiError *error, ErrorCode code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// For `return REFUSE(...)`, like FAIL.
#define REFUSE(field, error, code, ...) (field_refuse(field, error, code, __VA_ARGS__), false)

bool field_require(Field field, json_type type, ApiError *error);

// field_allow and the readers accept an absent field, and leave `out` as it is. Ranges include their ends.
bool field_allow(Field field, json_type type, ApiError *error);
bool field_read_bool(Field field, bool *out, ApiError *error);
bool field_read_int(Field field, int minimum, int maximum, int *out, ApiError *error);
bool field_read_float(Field field, double minimum, double maximum, float *out, ApiError *error);
bool field_append_text(Field field, Buffer *out, ApiError *error);

// `*out` becomes the opposite of the field, or of `usual` if that is absent.
bool field_read_negated(Field field, bool usual, bool *out, ApiError *error);
