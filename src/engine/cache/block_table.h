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
} PrefixHash;

PrefixHash hash_extend(const PrefixHash *before, const void *data, size_t size);

static inline bool hash_equals(const PrefixHash *a, const PrefixHash *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

// Marks an owner's blocks, so that they can be dropped together. Only prefix hashes decide what a request may read.
typedef uint64_t OwnerTag;

enum { EVERY_OWNER = 0 }; // the tag of the zeroed Owner

OwnerTag owner_tag(const PrefixHash *root, const Owner *owner);

// Names a prefix: whole pages by their hash, then the tokens of the last page.
typedef struct {
    PrefixHash before;
    OwnerTag owner;
    int32_t start, count;        // the last page's first position, and from 1 to PAGE_TOKENS
    int32_t tokens[PAGE_TOKENS]; // zero beyond `count`
} BlockKey;

static inline int block_key_length(const BlockKey *key) {
    return key->start + key->count;
}

static inline bool block_key_belongs_to(const BlockKey *key, OwnerTag owner) {
    return owner == EVERY_OWNER || key->owner == owner;
}

// How many tokens two keys of the same page agree on; 0 if what comes before them differs.
int block_key_shared(const BlockKey *a, const BlockKey *b);

typedef struct {
    int32_t *tokens;
    int length;
    PrefixHash *hashes; // of the first 0, 1, 2... pages
    int hash_count;
    OwnerTag owner;
    int32_t *pages; // in the tree, by page number
    int held;       // the positions that `pages` cover

    int32_t *window_pages;        // in the window pool, by page number
    int window_first, window_end; // the page numbers that it holds there; other entries are stale

    const TokenRange *indivisible; // borrowed; as in Job
    int indivisible_count;
} BlockTable;

// Makes room for `capacity` tokens. Free the table whatever the result.
bool block_table_init(BlockTable *table, int capacity, const PrefixHash *root, const CacheScope *scope);
void block_table_free(BlockTable *table);

// The hash of no tokens. Tables of different scopes have nothing in common, whatever their tokens.
static inline const PrefixHash *block_table_scope(const BlockTable *table) {
    return table->hashes;
}

// The key of the first `length` tokens, which are at least one.
BlockKey block_table_key(BlockTable *table, int length);

bool block_table_starts_with(BlockTable *table, const BlockKey *key);

// The indivisible part that a cut after `length` tokens would split, or NULL.
const TokenRange *block_table_part_at(const BlockTable *table, int length);

// The longest prefix of at most `length` tokens that splits no indivisible part.
int block_table_boundary(const BlockTable *table, int length);

// How many tokens are the same from the start.
int tokens_shared(const int32_t *a, const int32_t *b, int limit);
