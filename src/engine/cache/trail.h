// A sequence as the cache sees it, and the names of its prefixes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/step.h"

// Stands for some whole pages of tokens, on one model, build and device. It is a SHA-256, so that no client can make
// its prompt pass for another's.
typedef struct {
    uint8_t bytes[32];
} PrefixKey;

PrefixKey key_extend(const PrefixKey *before, const void *data, size_t size);

// Names a prefix: whole pages by their key, then the tokens of the last page.
typedef struct {
    PrefixKey before;
    int32_t start, count;        // the last page's first position, and from 1 to PAGE_TOKENS
    int32_t tokens[PAGE_TOKENS]; // zero beyond `count`
} Label;

static inline int label_length(const Label *label) {
    return label->start + label->count;
}

// How many tokens two labels of the same page agree on; 0 if what comes before them differs.
int label_shared(const Label *a, const Label *b);

typedef struct {
    int32_t *tokens;
    int length;
    PrefixKey *keys; // of the first 0, 1, 2... pages
    int key_count;
    int32_t *pages; // those that it holds in the tree
    int held;       // positions that they cover
} Trail;

// Makes room for `capacity` tokens. Free it whatever the result.
bool trail_init(Trail *trail, int capacity, const PrefixKey *root);
void trail_free(Trail *trail);

// Of the first `length` tokens, which is at least one.
Label trail_label(Trail *trail, int length);

bool trail_starts_with(Trail *trail, const Label *label);

// How many tokens are the same from the start.
int tokens_shared(const int32_t *a, const int32_t *b, int limit);
