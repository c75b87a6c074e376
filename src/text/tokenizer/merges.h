// Byte-pair encoding of one piece of text: neighbours merge, best pair first, until none can.
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, result;
} Merge;

// Pairs merge either as a table ranks them, or by the score of the piece that they spell together.
typedef struct {
    const Vocabulary *vocabulary;
    int32_t byte_tokens[256]; // NO_TOKEN where the vocabulary has none
    bool by_characters;       // a character that is a piece starts as one symbol, and only others as their bytes
    Merge *by_rank;           // the lowest rank merges first
    uint32_t count;
    HashIndex by_pair; // ranks
    float *scores;     // malloc'd, one for each token, or NULL if there is a table; the highest merges first
} Merges;

typedef struct Symbol Symbol;

// Working memory, kept from piece to piece. A zeroed one is ready.
typedef struct {
    Symbol *symbols;
    uint64_t *heap; // candidate merges: the priority above the position
    size_t symbol_capacity, heap_count, heap_capacity;
} MergeScratch;

// Over a finished vocabulary, which must outlive the merges. Then set `scores`, or fill the table.
void merges_init(Merges *merges, const Vocabulary *vocabulary, bool by_characters);
void merges_free(Merges *merges); // also takes a zeroed one

// Filling the table: reserve, add at most that many pairs in order of rank, and finish. A pair is spelled as in its
// file, where a line is the two parts with a space between them.
bool merges_reserve(Merges *merges, size_t count, Error *err);
bool merges_add(Merges *merges, const AddedTokens *added, SpellingDecoder *decode, Slice left, Slice right, Error *err);
bool merges_split_line(Slice line, Slice *left, Slice *right, Error *err);
void merges_finish(Merges *merges);

// Appends the piece's tokens, up to the list's limit, in O(n log n). A byte that has no token is skipped, as it was
// when the model was trained. The piece is shorter than 2 GiB. False when out of memory.
bool merges_apply(const Merges *merges, Slice piece, MergeScratch *scratch, TokenList *out);
void merge_scratch_free(MergeScratch *scratch);
