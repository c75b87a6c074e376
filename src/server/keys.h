// The API keys that a server accepts.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// Only digests are kept, so a comparison shows nothing of a key, not even its length. A zeroed Keys holds none.
typedef struct {
    uint8_t (*digests)[32];
    size_t count, capacity;
} Keys;

// Both fail if they find no key, and their errors never quote one.
bool keys_add_list(Keys *keys, const char *comma_separated, Error *err);
bool keys_add_file(Keys *keys, const char *path, Error *err);

bool keys_contain(const Keys *keys, const char *offered);
void keys_free(Keys *keys);
