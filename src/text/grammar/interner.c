#include "text/grammar/interner.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static bool grow(Interner *interner) {
    const size_t slot_count = interner->slot_count ? 2 * interner->slot_count : 64;
    Interned *entries = realloc(interner->entries, slot_count / 2 * sizeof *entries);
    if (!entries)
        return false;
    interner->entries = entries;
    int32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    for (int32_t i = 0; i < interner->count; i++) {
        size_t at = entries[i].hash;
        while (slots[at & (slot_count - 1)])
            at++;
        slots[at & (slot_count - 1)] = i + 1;
    }
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = slot_count;
    return true;
}

// The key's slot, or the empty one where it belongs.
static int32_t *find_slot(const Interner *interner, const void *key, size_t size, uint32_t hash) {
    int32_t *slot;
    for (size_t at = hash; *(slot = &interner->slots[at & (interner->slot_count - 1)]); at++) {
        const Interned *entry = &interner->entries[*slot - 1];
        if (entry->hash == hash && entry->size == size && (!size || memcmp(entry->key, key, size) == 0))
            break;
    }
    return slot;
}

int32_t interner_find(const Interner *interner, const void *key, size_t size) {
    return interner->count ? *find_slot(interner, key, size, (uint32_t)XXH3_64bits(key, size)) - 1 : -1;
}

int32_t intern(Interner *interner, const void *key, size_t size) {
    if ((size_t)interner->count == interner->slot_count / 2 && !grow(interner))
        return -1;
    const uint32_t hash = (uint32_t)XXH3_64bits(key, size);
    int32_t *slot = find_slot(interner, key, size, hash);
    if (*slot)
        return *slot - 1;
    const void *copy = arena_copy(&interner->keys, key, size);
    if (!copy)
        return -1;
    interner->entries[interner->count] = (Interned){copy, (uint32_t)size, hash};
    *slot = ++interner->count;
    return *slot - 1;
}

void interner_free(Interner *interner) {
    free(interner->entries);
    free(interner->slots);
    arena_free(&interner->keys);
    *interner = (Interner){0};
}
