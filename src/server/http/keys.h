// The API keys that a server accepts.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "engine/cache/scope.h"

// Only digests are kept, so a comparison shows nothing of a key, not even its length. A zeroed Keys holds none.
typedef struct {
    Owner *owners;
    size_t count, capacity;
} Keys;

// Adding fails if the text holds no key. An error never quotes one.
bool keys_add_list(Keys *keys, const char *comma_separated, Error *err);
bool keys_add_file(Keys *keys, const char *path, Error *err);

// Sets `*owner` if the key is one of them.
bool keys_find(const Keys *keys, const char *offered, Owner *owner);
void keys_free(Keys *keys);
