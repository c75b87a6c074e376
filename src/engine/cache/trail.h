// A sequence as the cache sees it, and the names of its prefixes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/step.h"
#include "engine/cache/scope.h"

// Stands for some whole pages of tokens, in one scope, on one model, build and device. It is a SHA-256, so that no
// client can make its prompt pass for another's.
typedef struct {
    uint8_t bytes[32];
} PrefixKey;

PrefixKey key_extend(const PrefixKey *before, const void *data, size_t size);

static inline bool key_equals(const PrefixKey *a, const PrefixKey *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

// Marks an owner's blocks, so that they can be dropped together. Only keys decide what a request may read.
typedef uint64_t OwnerTag;

enum { EVERY_OWNER = 0 }; // the tag of the zeroed Owner

OwnerTag owner_tag(const PrefixKey *root, const Owner *owner);

// Names a prefix: whole pages by their key, then the tokens of the last page.
typedef struct {
    PrefixKey before;
    OwnerTag owner;
    int32_t start, count;        // the last page's first position, and from 1 to PAGE_TOKENS
    int32_t tokens[PAGE_TOKENS]; // zero beyond `count`
} Label;

static inline int label_length(const Label *label) {
    return label->start + label->count;
}

static inline bool label_belongs_to(const Label *label, OwnerTag owner) {
    return owner == EVERY_OWNER || label->owner == owner;
}

// How many tokens two labels of the same page agree on; 0 if what comes before them differs.
int label_shared(const Label *a, const Label *b);

typedef struct {
    int32_t *tokens;
    int length;
    PrefixKey *keys; // of the first 0, 1, 2... pages
    int key_count;
    OwnerTag owner;
    int32_t *pages; // those that it holds in the tree
    int held;       // positions that they cover
} Trail;

// Makes room for `capacity` tokens. Free it whatever the result.
bool trail_init(Trail *trail, int capacity, const PrefixKey *root, const CacheScope *scope);
void trail_free(Trail *trail);

// The key of no tokens. Trails with different ones have nothing in common, whatever their tokens.
static inline const PrefixKey *trail_scope(const Trail *trail) {
    return trail->keys;
}

// Of the first `length` tokens, which is at least one.
Label trail_label(Trail *trail, int length);

bool trail_starts_with(Trail *trail, const Label *label);

// How many tokens are the same from the start.
int tokens_shared(const int32_t *a, const int32_t *b, int limit);
