// Typed, range-checked reads of a model's settings, from GGUF metadata or from JSON alike. Errors name the key.
#pragma once

#include "base/json.h"
#include "format/gguf.h"

typedef struct {
    const Gguf *gguf;
    const char *prefix;      // keys in `gguf` are "<prefix>.<key>"
    json_object *objects[4]; // without a Gguf, the first of these that has the key decides; any may be NULL
} Settings;

typedef struct {
    char text[128];
} FullKey;

// The key as its file spells it, which in a GGUF is with the prefix.
FullKey settings_full_key(const Settings *settings, const char *key);

bool settings_has(const Settings *settings, const char *key);

// Borrowed. The JSON value of the key, or NULL.
json_object *settings_json(const Settings *settings, const char *key);

// An absent key leaves `*out` as it was, so set the default first.
bool settings_integer(const Settings *settings, const char *key, int minimum, int maximum, int *out, Error *err);
bool settings_float(const Settings *settings, const char *key, float minimum, float maximum, float *out, Error *err);
bool settings_bool(const Settings *settings, const char *key, bool *out, Error *err);
bool settings_string(const Settings *settings, const char *key, Slice *out, Error *err);

// A count from 1 to `maximum`. The key is required unless `*out` holds a default above 0.
bool settings_dimension(const Settings *settings, const char *key, int maximum, int *out, Error *err);

// These refuse, as unsupported, a key that is present with any other value.
bool settings_only_bool(const Settings *settings, const char *key, bool supported, Error *err);
bool settings_only_string(const Settings *settings, const char *key, const char *supported, Error *err);

// Refuses a key that is present at all.
bool settings_forbid(const Settings *settings, const char *key, Error *err);
