// A family's settings, each named once by its two spellings: a GGUF's key after the architecture, and config.json's.
// Reading a folder with a writer at hand also writes the GGUF's keys, so one function both loads and converts.
//
// A spelling is NULL where that kind of file has no such key. After a failure every read gives a harmless value and the
// first error stands, so that a family reads its settings as a plain list.
#pragma once

#include "format/gguf_writer.h"
#include "format/settings.h"
#include "model/overrides.h"

typedef struct {
    Settings settings; // a folder's look in text_config first
    json_object *root; // of config.json; NULL for a GGUF
    const char *architecture;
    const TensorTable *tensors; // NULL if only the configuration is at hand
    const ConfigOverrides *overrides;

    GgufWriter *writer;        // or NULL
    const ModelConfig *target; // of a drafter that is being written; or NULL

    int mtp_blocks; // that a GGUF counts after the model's layers: read from one, and given when writing one
    Rope rope;      // receives the file's own, before any override
    bool failed;
    Error *err;
} Keys;

enum { REQUIRED = 0 };

static inline bool keys_in_gguf(const Keys *keys) {
    return keys->settings.gguf;
}

void keys_fail(Keys *keys, ErrorCode code, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Makes a folder's keys be looked for in `first` and `second`, which may be NULL, before anywhere else. Returns what to
// put back into `keys->settings` afterwards.
Settings keys_look_first_in(Keys *keys, json_object *first, json_object *second);

// Makes a GGUF's keys start with this, and not with the architecture. Returns the prefix to put back afterwards.
const char *keys_use_prefix(Keys *keys, const char *prefix);

bool key_is_set(const Keys *keys, const char *gguf, const char *folder);
bool key_is_gguf_list(const Keys *keys, const char *gguf);

// Of two converters' spellings of a GGUF's key, the one that the file has. The usual one is the one that is written.
const char *either_key(const Keys *keys, const char *usual, const char *other);

// A count from 1 up, and a number. Both are always written, and may have REQUIRED as their fallback.
int key_count(Keys *keys, const char *gguf, const char *folder, int fallback, int maximum);
float key_number(Keys *keys, const char *gguf, const char *folder, float fallback, float minimum, float maximum);

// Options, which are written only if the folder sets them. The fallback must thus be right for both kinds of file.
int key_integer(Keys *keys, const char *gguf, const char *folder, int fallback, int minimum, int maximum);
float key_float(Keys *keys, const char *gguf, const char *folder, float fallback, float minimum, float maximum);
bool key_bool(Keys *keys, const char *gguf, const char *folder, bool fallback);

// Borrowed from the file, and never written.
Slice key_string(Keys *keys, const char *gguf, const char *folder, const char *fallback);

// These refuse, as unsupported, a key with any other value, and a key that is present at all.
void key_only_bool(Keys *keys, const char *gguf, const char *folder, bool supported);
void key_only_string(Keys *keys, const char *gguf, const char *folder, const char *supported);
void key_forbid(Keys *keys, const char *gguf, const char *folder);

// Reads a list of integers or booleans into `out`, and returns its length, of which at most `room` are stored.
size_t key_list(Keys *keys, const char *gguf, const char *folder, int64_t *out, size_t room);

// A list with a flag for each layer, and in a GGUF perhaps for each MTP block too. False if the file has none.
bool key_layer_flags(Keys *keys, const char *gguf, const char *folder, int layers, bool *flags);

// Flags the layers that a folder's layer_types calls `flagged`, which may be NULL. The others must be "full_attention".
// False if the file has no such list.
bool key_layer_types(Keys *keys, const char *flagged, int layers, bool *flags);

// For GGUF keys that have no one counterpart in a folder. Without a writer these do nothing.
void put_integer(Keys *keys, const char *gguf, int value);
void put_float(Keys *keys, const char *gguf, float value);
void put_bool(Keys *keys, const char *gguf, bool value);
void put_string(Keys *keys, const char *gguf, const char *value);
void put_list(Keys *keys, const char *gguf, const int *values, int count);
void put_layer_flags(Keys *keys, const char *gguf, const bool *flags, int count);
