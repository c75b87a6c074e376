// JSON Schema's string formats, as patterns. Each accepts only valid strings, and all the usual ones.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

typedef struct {
    const char *name, *pattern;
    int32_t longest; // in characters; 0 where the format sets no limit
} StringFormat;

// NULL for a format that is not known.
const StringFormat *string_format(Slice name);
