// Numbers distinct strings of bytes from 0, in the order of their arrival. A zeroed Interner is empty and ready.
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct {
    const void *key; // never moves
    uint32_t size, hash;
} Interned;

typedef struct {
    Interned *entries;
    int32_t count;
    int32_t *slots; // an entry's number plus one, or 0
    size_t slot_count;
    Arena keys;
} Interner;

// The key's number, or -1 when out of memory. A struct that serves as a key must have no padding.
int32_t intern(Interner *interner, const void *key, size_t size);
int32_t interner_find(const Interner *interner, const void *key, size_t size); // -1 if it is not there
void interner_free(Interner *interner);
