#include "format/settings.h"

#include <math.h>
#include <stdio.h>

#include "base/sizes.h"

FullKey settings_full_key(const Settings *settings, const char *key) {
    FullKey full;
    snprintf(full.text, sizeof full.text, "%s%s%s", settings->gguf ? settings->prefix : "", settings->gguf ? "." : "",
             key);
    return full;
}

json_object *settings_json(const Settings *settings, const char *key) {
    json_object *value = NULL;
    for (size_t i = 0; !value && i < COUNT_OF(settings->objects); i++)
        value = json_member(settings->objects[i], key);
    return value;
}

bool settings_has(const Settings *settings, const char *key) {
    const FullKey full = settings_full_key(settings, key);
    return settings->gguf ? gguf_has(settings->gguf, full.text) : settings_json(settings, key) != NULL;
}

static bool check_json_type(json_object *value, const char *key, json_type type, Error *err) {
    return json_object_is_type(value, type) ||
           FAIL(err, ERROR_BAD_FILE, "%s has type %s, expected %s", key, json_type_to_name(json_object_get_type(value)),
                type == json_type_double ? "a number" : json_type_to_name(type));
}

// JSON has one kind of number, so there 8.0 is whole and 8 is a float.
static bool read_number(const Settings *settings, const char *key, bool whole, double *out, Error *err) {
    if (!settings->gguf) {
        json_object *value = settings_json(settings, key);
        if (!json_object_is_type(value, json_type_int) && !check_json_type(value, key, json_type_double, err))
            return false;
        *out = json_object_get_double(value);
        return true;
    }
    const FullKey full = settings_full_key(settings, key);
    if (!whole)
        return gguf_float(settings->gguf, full.text, out, err);
    int64_t integer = 0;
    const bool ok = gguf_integer(settings->gguf, full.text, &integer, err);
    *out = (double)integer;
    return ok;
}

bool settings_integer(const Settings *settings, const char *key, int minimum, int maximum, int *out, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    double value = *out;
    if (!settings_has(settings, key))
        return true;
    if (!read_number(settings, key, true, &value, err))
        return false;
    if (!(value >= minimum && value <= maximum) || value != floor(value))
        return FAIL(err, ERROR_BAD_FILE, "%s is %.15g, expected a whole number from %d to %d", full.text, value,
                    minimum, maximum);
    *out = (int)value;
    return true;
}

bool settings_float(const Settings *settings, const char *key, float minimum, float maximum, float *out, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    double value = *out;
    if (!settings_has(settings, key))
        return true;
    if (!read_number(settings, key, false, &value, err))
        return false;
    if (!(value >= minimum && value <= maximum))
        return FAIL(err, ERROR_BAD_FILE, "%s is %g, expected a number from %g to %g", full.text, value, minimum,
                    maximum);
    *out = (float)value;
    return true;
}

bool settings_bool(const Settings *settings, const char *key, bool *out, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    if (settings->gguf)
        return gguf_bool(settings->gguf, full.text, out, err);
    json_object *value = settings_json(settings, key);
    if (!value)
        return true;
    *out = json_object_get_boolean(value);
    return check_json_type(value, key, json_type_boolean, err);
}

bool settings_string(const Settings *settings, const char *key, Slice *out, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    if (settings->gguf)
        return gguf_string(settings->gguf, full.text, out, err);
    json_object *value = settings_json(settings, key);
    if (!value)
        return true;
    *out = json_slice(value);
    return check_json_type(value, key, json_type_string, err);
}

bool settings_dimension(const Settings *settings, const char *key, int maximum, int *out, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    return settings_integer(settings, key, 1, maximum, out, err) &&
           ((*out > 0 && *out <= maximum) || FAIL(err, ERROR_BAD_FILE, "%s is missing", full.text));
}

bool settings_only_bool(const Settings *settings, const char *key, bool supported, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    bool value = supported;
    return settings_bool(settings, key, &value, err) &&
           (value == supported ||
            FAIL(err, ERROR_UNSUPPORTED, "%s = %s is not supported", full.text, value ? "true" : "false"));
}

bool settings_only_string(const Settings *settings, const char *key, const char *supported, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    Slice value = slice_of(supported);
    return settings_string(settings, key, &value, err) &&
           (slice_equals(value, supported) || FAIL(err, ERROR_UNSUPPORTED, "%s = '%.*s' is not supported; only '%s' is",
                                                   full.text, (int)value.length, value.data, supported));
}

bool settings_forbid(const Settings *settings, const char *key, Error *err) {
    const FullKey full = settings_full_key(settings, key);
    return !settings_has(settings, key) || FAIL(err, ERROR_UNSUPPORTED, "models with %s are not supported", full.text);
}
