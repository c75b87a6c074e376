// Memory that lives as long as the device: zeroed, aligned to a cache line, and resident only once touched.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// A zeroed Memory is empty and ready.
typedef struct {
    void **allocations;
    size_t count, capacity;
    uint8_t *weights_next; // what is left of the newest region of weights
    size_t weights_left;
} Memory;

void *memory_allocate(Memory *memory, size_t bytes, Error *err);

// Consecutive calls give consecutive addresses, on huge pages where the system allows: decoding streams through all
// weights for every token.
void *memory_allocate_weights(Memory *memory, size_t bytes, Error *err);

void memory_release(Memory *memory);
