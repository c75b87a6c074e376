#include "model/config/keys.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// NULL if there is nothing to read.
static const char *spelling(const Keys *keys, const char *gguf, const char *folder) {
    return keys->failed ? NULL : keys_in_gguf(keys) ? gguf : folder;
}

void keys_fail(Keys *keys, ErrorCode code, const char *format, ...) {
    if (keys->failed)
        return;
    char message[sizeof keys->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(keys->err, code, "%s", message);
    keys->failed = true;
}

Settings keys_look_first_in(Keys *keys, json_object *first, json_object *second) {
    const Settings before = keys->settings;
    if (!keys_in_gguf(keys))
        keys->settings =
            (Settings){.prefix = before.prefix, .objects = {first, second, before.objects[0], before.objects[1]}};
    return before;
}

const char *keys_use_prefix(Keys *keys, const char *prefix) {
    const char *before = keys->settings.prefix;
    keys->settings.prefix = prefix;
    return before;
}

bool key_is_set(const Keys *keys, const char *gguf, const char *folder) {
    const char *key = spelling(keys, gguf, folder);
    return key && settings_has(&keys->settings, key);
}

bool key_is_gguf_list(const Keys *keys, const char *gguf) {
    return keys_in_gguf(keys) && gguf_array_length(keys->settings.gguf, settings_full_key(&keys->settings, gguf).text);
}

const char *either_key(const Keys *keys, const char *usual, const char *other) {
    return !key_is_set(keys, usual, NULL) && key_is_set(keys, other, NULL) ? other : usual;
}

int key_count(Keys *keys, const char *gguf, const char *folder, int fallback, int maximum) {
    const char *key = spelling(keys, gguf, folder);
    int value = fallback;
    keys->failed |= key && !settings_dimension(&keys->settings, key, maximum, &value, keys->err);
    put_integer(keys, gguf, value);
    return keys->failed ? 1 : value;
}

float key_number(Keys *keys, const char *gguf, const char *folder, float fallback, float minimum, float maximum) {
    const char *key = spelling(keys, gguf, folder);
    float value = fallback;
    if (key && fallback == REQUIRED && !key_is_set(keys, gguf, folder))
        keys_fail(keys, ERROR_BAD_FILE, "%s is missing", settings_full_key(&keys->settings, key).text);
    else if (key)
        keys->failed = !settings_float(&keys->settings, key, minimum, maximum, &value, keys->err);
    put_float(keys, gguf, value);
    return keys->failed ? maximum : value;
}

int key_integer(Keys *keys, const char *gguf, const char *folder, int fallback, int minimum, int maximum) {
    int value = fallback;
    if (key_is_set(keys, gguf, folder)) {
        const char *key = spelling(keys, gguf, folder);
        keys->failed = !settings_integer(&keys->settings, key, minimum, maximum, &value, keys->err);
        put_integer(keys, gguf, value);
    }
    return value;
}

float key_float(Keys *keys, const char *gguf, const char *folder, float fallback, float minimum, float maximum) {
    return key_is_set(keys, gguf, folder) ? key_number(keys, gguf, folder, fallback, minimum, maximum) : fallback;
}

bool key_bool(Keys *keys, const char *gguf, const char *folder, bool fallback) {
    bool value = fallback;
    if (key_is_set(keys, gguf, folder)) {
        keys->failed = !settings_bool(&keys->settings, spelling(keys, gguf, folder), &value, keys->err);
        put_bool(keys, gguf, value);
    }
    return value;
}

Slice key_string(Keys *keys, const char *gguf, const char *folder, const char *fallback) {
    const char *key = spelling(keys, gguf, folder);
    Slice value = slice_of(fallback);
    keys->failed |= key && !settings_string(&keys->settings, key, &value, keys->err);
    return value;
}

void key_only_bool(Keys *keys, const char *gguf, const char *folder, bool supported) {
    const char *key = spelling(keys, gguf, folder);
    keys->failed |= key && !settings_only_bool(&keys->settings, key, supported, keys->err);
}

void key_only_string(Keys *keys, const char *gguf, const char *folder, const char *supported) {
    const char *key = spelling(keys, gguf, folder);
    keys->failed |= key && !settings_only_string(&keys->settings, key, supported, keys->err);
}

void key_forbid(Keys *keys, const char *gguf, const char *folder) {
    const char *key = spelling(keys, gguf, folder);
    keys->failed |= key && !settings_forbid(&keys->settings, key, keys->err);
}

static size_t read_json_list(Keys *keys, const char *key, int64_t *out, size_t room) {
    json_object *list = settings_json(&keys->settings, key);
    bool valid = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; i < MIN(json_length(list), room); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        out[i] = json_object_get_int64(item);
        valid &= json_object_is_type(item, json_type_int) || json_object_is_type(item, json_type_boolean) ||
                 (json_object_is_type(item, json_type_double) && json_object_get_double(item) == (double)out[i]);
    }
    if (!valid)
        keys_fail(keys, ERROR_BAD_FILE, "%s must list whole numbers", key);
    return json_length(list);
}

size_t key_list(Keys *keys, const char *gguf, const char *folder, int64_t *out, size_t room) {
    const char *key = spelling(keys, gguf, folder);
    if (!key || !keys_in_gguf(keys))
        return key ? read_json_list(keys, key, out, room) : 0;
    int64_t *values;
    size_t count;
    keys->failed =
        !gguf_integers(keys->settings.gguf, settings_full_key(&keys->settings, key).text, &values, &count, keys->err);
    if (keys->failed)
        return 0;
    for (size_t i = 0; i < MIN(count, room); i++)
        out[i] = values[i];
    free(values);
    return count;
}

bool key_layer_flags(Keys *keys, const char *gguf, const char *folder, int layers, bool *flags) {
    int64_t values[MAX_LAYERS] = {0};
    const size_t count = key_list(keys, gguf, folder, values, COUNT_OF(values));
    const int blocks = layers + (keys_in_gguf(keys) ? keys->mtp_blocks : 0);
    if (!count || keys->failed)
        return false;
    if (count != (size_t)layers && count != (size_t)blocks) {
        keys_fail(keys, ERROR_BAD_FILE, "%s lists %zu layers, expected %d",
                  settings_full_key(&keys->settings, keys_in_gguf(keys) ? gguf : folder).text, count, blocks);
        return false;
    }
    for (int layer = 0; layer < layers; layer++)
        flags[layer] = values[layer];
    return true;
}

bool key_layer_types(Keys *keys, const char *flagged, int layers, bool *flags) {
    json_object *types = key_is_set(keys, NULL, "layer_types") ? settings_json(&keys->settings, "layer_types") : NULL;
    if (types && json_length(types) != (size_t)layers)
        keys_fail(keys, ERROR_BAD_FILE, "layer_types lists %zu layers, but num_hidden_layers is %d", json_length(types),
                  layers);
    for (int layer = 0; types && !keys->failed && layer < layers; layer++) {
        const Slice type = json_slice(json_object_array_get_idx(types, (size_t)layer));
        if (flagged)
            flags[layer] = slice_equals(type, flagged);
        if (!(flagged && flags[layer]) && !slice_equals(type, "full_attention"))
            keys_fail(keys, ERROR_UNSUPPORTED, "layer_types has '%s', which is not supported for %s", type.data,
                      keys->architecture);
    }
    return types;
}

void put_integer(Keys *keys, const char *gguf, int value) {
    if (keys->writer && gguf)
        gguf_put_integer(keys->writer, keys->settings.prefix, gguf, value);
}

void put_float(Keys *keys, const char *gguf, float value) {
    if (keys->writer && gguf)
        gguf_put_float(keys->writer, keys->settings.prefix, gguf, value);
}

void put_bool(Keys *keys, const char *gguf, bool value) {
    if (keys->writer && gguf)
        gguf_put_bool(keys->writer, keys->settings.prefix, gguf, value);
}

void put_string(Keys *keys, const char *gguf, const char *value) {
    if (keys->writer)
        gguf_put_string(keys->writer, keys->settings.prefix, gguf, value);
}

void put_list(Keys *keys, const char *gguf, const int *values, int count) {
    if (!keys->writer)
        return;
    gguf_put_array(keys->writer, keys->settings.prefix, gguf, GGUF_INT32, count);
    for (int i = 0; i < count; i++)
        gguf_put_integer_item(keys->writer, values[i]);
}

void put_layer_flags(Keys *keys, const char *gguf, const bool *flags, int count) {
    if (!keys->writer)
        return;
    gguf_put_array(keys->writer, keys->settings.prefix, gguf, GGUF_BOOL, count);
    for (int i = 0; i < count; i++)
        gguf_put_bool_item(keys->writer, flags[i]);
}
