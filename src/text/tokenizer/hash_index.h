// An open-addressed table of numbers, whose keys the caller keeps. A slot also holds a few bits of its key's hash, so a
// search seldom reads a key in vain: in a large vocabulary, each of those is a cache miss.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { INDEX_NUMBER_BITS = 25, MAX_INDEX_COUNT = 1 << (INDEX_NUMBER_BITS - 1), NOT_INDEXED = -1, INDEX_AHEAD = 8 };

typedef struct {
    uint32_t *slots; // the hash's bits above the number plus one; 0 when empty
    int bits;        // of a position
} HashIndex;

// Where a key is, or belongs.
typedef struct {
    uint32_t *slot;
    uint32_t tag;
} IndexPlace;

typedef bool IndexMatch(const void *key, int32_t number);

// For `count` numbers, each below MAX_INDEX_COUNT. At least half of the slots stay empty. False when out of memory.
static inline bool index_init(HashIndex *index, size_t count) {
    index->bits = 1;
    while ((size_t)1 << index->bits < 2 * count)
        index->bits++;
    index->slots = calloc((size_t)1 << index->bits, sizeof *index->slots);
    return index->slots;
}

static inline void index_free(HashIndex *index) {
    free(index->slots);
}

// NOT_INDEXED for an empty place.
static inline int32_t index_get(IndexPlace place) {
    return (int32_t)(*place.slot & ((1U << INDEX_NUMBER_BITS) - 1)) - 1;
}

static inline void index_set(IndexPlace place, int32_t number) {
    *place.slot = place.tag << INDEX_NUMBER_BITS | (uint32_t)(number + 1);
}

// Its high bits are a position, and its low bits a tag. `hash` need not be well mixed.
static inline uint32_t index_mix(uint64_t hash) {
    return (uint32_t)(hash * 0x9e3779b97f4a7c15 >> 32);
}

// Starts to read the slot of a key that will be sought INDEX_AHEAD searches from now.
static inline void index_prefetch(const HashIndex *index, uint64_t hash) {
    __builtin_prefetch(&index->slots[index_mix(hash) >> (32 - index->bits)]);
}

static inline IndexPlace index_find(const HashIndex *index, uint64_t hash, IndexMatch *matches, const void *key) {
    const uint32_t mixed = index_mix(hash), last = (1U << index->bits) - 1;
    for (uint32_t at = mixed >> (32 - index->bits);; at++) {
        const IndexPlace place = {&index->slots[at & last], mixed & UINT32_MAX >> INDEX_NUMBER_BITS};
        if (!*place.slot || (*place.slot >> INDEX_NUMBER_BITS == place.tag && matches(key, index_get(place))))
            return place;
    }
}
