// All that the cache knows of the device: pages and states are numbered blocks of bytes that can be moved.
#pragma once

#include <stddef.h>

#include "model/model.h"

// Called only between steps.
typedef struct Storage {
    size_t bytes[BLOCK_KINDS]; // a model with no GDN layers has states of 0 bytes
    void (*copy_page)(struct Storage *storage, int from, int to);
    bool (*save)(struct Storage *storage, BlockKind kind, int index, void *out); // false if the device has failed
    void (*load)(struct Storage *storage, BlockKind kind, int index, const void *in);
} Storage;
