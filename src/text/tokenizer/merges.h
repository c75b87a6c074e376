// The table of merges, and byte-pair encoding of one piece of text with it.
#pragma once

#include "text/tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, result;
} Merge;

typedef struct {
    int32_t byte_tokens[256]; // NO_TOKEN where the vocabulary has none
    Merge *by_rank;           // the lowest rank merges first
    uint32_t count;
    HashIndex by_pair; // ranks
} Merges;

typedef struct Symbol Symbol;

// Working memory, kept from piece to piece. A zeroed one is ready.
typedef struct {
    Symbol *symbols;
    uint64_t *heap; // candidate merges: the rank above the position
    size_t symbol_capacity, heap_count, heap_capacity;
} MergeScratch;

// Makes room for `capacity` merges over a finished vocabulary.
bool merges_init(Merges *merges, const Vocabulary *vocabulary, size_t capacity, Error *err);
void merges_append(Merges *merges, Merge merge);
void merges_finish(Merges *merges); // after the last, before any is applied
void merges_free(Merges *merges);

// Appends the piece's tokens, up to the list's limit, in O(n log n). A byte that has no token is skipped, as it was
// when the model was trained. The piece is shorter than 2 GiB. False when out of memory.
bool merges_apply(const Merges *merges, Slice piece, MergeScratch *scratch, TokenList *out);
void merge_scratch_free(MergeScratch *scratch);
