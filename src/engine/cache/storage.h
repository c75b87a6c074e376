// All that the cache knows of the device: pages and recurrent states are numbered blocks of bytes that can be moved.
#pragma once

#include <stddef.h>

#include "model/model.h"

// Its functions are called only between steps.
typedef struct Storage {
    size_t bytes[BLOCK_KINDS]; // 0 for a kind that none of the model's layers has
    void (*copy)(struct Storage *storage, BlockKind kind, int from, int to);
    bool (*save)(struct Storage *storage, BlockKind kind, int index, void *out); // false if the device has failed
    void (*load)(struct Storage *storage, BlockKind kind, int index, const void *in);
} Storage;
