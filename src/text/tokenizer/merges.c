#include "text/tokenizer/merges.h"

#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"
#include "text/tokenizer/unicode.h"

enum { MAX_MERGES = MAX_INDEX_COUNT, NO_SYMBOL = -1, WINDOW_BYTES = 8 << 10 };
static const uint32_t NO_RANK = (uint32_t)NOT_INDEXED;

// A token in a linked list over the piece. It keeps the position of its first symbol as it grows.
struct Symbol {
    int32_t token;
    int32_t previous, next;
    uint32_t rank; // of merging with the next; with scores, the token that they make
};

void merges_init(Merges *merges, const Vocabulary *vocabulary, bool by_characters) {
    *merges = (Merges){.vocabulary = vocabulary, .by_characters = by_characters};
    for (int value = 0; value < 256; value++)
        merges->byte_tokens[value] = vocabulary_find(vocabulary, (Slice){&(char){(char)value}, 1});
    for (int id = 0; id < vocabulary->size; id++) {
        const TokenEntry entry = vocabulary->entries[id];
        if (entry.form != FORM_BYTE &&
            !(entry.form == FORM_WORD && entry.length == 1)) // a word may stand in for <0xNN>
            continue;
        int32_t *token = &merges->byte_tokens[(uint8_t)*vocabulary_bytes(vocabulary, id).data];
        if (*token == NO_TOKEN)
            *token = id;
    }
}

bool merges_reserve(Merges *merges, size_t count, Error *err) {
    if (count > MAX_MERGES)
        return FAIL(err, ERROR_LIMIT, "%zu merges are more than the limit of %d", count, MAX_MERGES);
    merges->by_rank = malloc((count + 1) * sizeof(Merge));
    return (merges->by_rank && index_init(&merges->by_pair, count)) || FAIL_MEMORY(err);
}

bool merges_add(Merges *merges, const AddedTokens *added, SpellingDecoder *decode, Slice left, Slice right,
                Error *err) {
    char joined[2 * MAX_TOKEN_BYTES]; // a spelling may be longer than its bytes
    if (left.length + right.length > sizeof joined)
        return FAIL(err, ERROR_LIMIT, "a merge is longer than the limit of %d bytes", MAX_TOKEN_BYTES);
    memcpy(joined, left.data, left.length);
    memcpy(joined + left.length, right.data, right.length);
    const Slice parts[] = {left, right, {joined, left.length + right.length}};
    int32_t ids[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char bytes[MAX_TOKEN_BYTES];
        ids[i] = vocabulary_find(merges->vocabulary, (Slice){bytes, decode(parts[i], bytes)});
        if (ids[i] == NO_TOKEN) // a merge to or from an added token is left out, so that text never merges into one
            return added_find(added, parts[i]) != NO_TOKEN ||
                   FAIL(err, ERROR_BAD_FILE, "merge '%.*s %.*s' needs the token '%.*s', which is not in the vocabulary",
                        QUOTED(left), QUOTED(right), QUOTED(parts[i]));
    }
    merges->by_rank[merges->count++] = (Merge){ids[0], ids[1], ids[2]};
    return true;
}

bool merges_split_line(Slice line, Slice *left, Slice *right, Error *err) {
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return FAIL(err, ERROR_BAD_FILE, "merge '%.*s' is not a pair of tokens", QUOTED(line));
    *left = (Slice){line.data, (size_t)(space - line.data)};
    *right = (Slice){space + 1, line.length - left->length - 1};
    return true;
}

typedef struct {
    const Merge *by_rank;
    int32_t left, right;
} Search;

static bool has_pair(const void *key, int32_t rank) {
    const Search *search = key;
    return search->by_rank[rank].left == search->left && search->by_rank[rank].right == search->right;
}

static uint64_t hash_of(int32_t left, int32_t right) {
    return (uint64_t)left * MAX_VOCABULARY + (uint64_t)right;
}

static IndexPlace find_place(const Merges *merges, int32_t left, int32_t right) {
    return index_find(&merges->by_pair, hash_of(left, right), has_pair, &(Search){merges->by_rank, left, right});
}

void merges_finish(Merges *merges) {
    for (uint32_t rank = 0; rank < merges->count; rank++) {
        const Merge merge = merges->by_rank[rank], later = merges->by_rank[MIN(rank + INDEX_AHEAD, merges->count - 1)];
        index_prefetch(&merges->by_pair, hash_of(later.left, later.right));
        index_set(find_place(merges, merge.left, merge.right), (int32_t)rank); // a repeated pair takes its last rank
    }
}

void merges_free(Merges *merges) {
    free(merges->by_rank);
    free(merges->scores);
    index_free(&merges->by_pair);
}

static void heap_push(MergeScratch *scratch, uint64_t key) {
    size_t at = scratch->heap_count++;
    for (; at && scratch->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        scratch->heap[at] = scratch->heap[(at - 1) / 2];
    scratch->heap[at] = key;
}

static uint64_t heap_pop(MergeScratch *scratch) {
    uint64_t *heap = scratch->heap;
    const size_t count = --scratch->heap_count;
    const uint64_t least = heap[0], key = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (key <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = key;
    return least;
}

static int32_t find_joined(const Vocabulary *vocabulary, int32_t left, int32_t right) {
    const Slice first = vocabulary_bytes(vocabulary, left), second = vocabulary_bytes(vocabulary, right);
    char joined[2 * MAX_TOKEN_BYTES];
    memcpy(joined, first.data, first.length);
    memcpy(joined + first.length, second.data, second.length);
    return vocabulary_find(vocabulary, (Slice){joined, first.length + second.length});
}

// The lowest merges first, and of equals the leftmost. A score's bits are mapped so that they order as its negation.
static uint32_t priority_of(const Merges *merges, uint32_t rank) {
    if (!merges->scores)
        return rank;
    const uint32_t bits = float_bits(merges->scores[rank] + 0.0F); // the sum turns -0 into 0
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

static void rank_pair(const Merges *merges, MergeScratch *scratch, int32_t position) {
    Symbol *left = &scratch->symbols[position];
    left->rank = NO_RANK;
    if (left->next == NO_SYMBOL)
        return;
    const int32_t right = scratch->symbols[left->next].token;
    left->rank = (uint32_t)(merges->scores ? find_joined(merges->vocabulary, left->token, right)
                                           : index_get(find_place(merges, left->token, right)));
    if (left->rank != NO_RANK)
        heap_push(scratch, (uint64_t)priority_of(merges, left->rank) << 32 | (uint32_t)position);
}

static void merge_pair(const Merges *merges, MergeScratch *scratch, int32_t position) {
    Symbol *left = &scratch->symbols[position], *right = &scratch->symbols[left->next];
    left->token = merges->scores ? (int32_t)left->rank : merges->by_rank[left->rank].result;
    left->next = right->next;
    right->rank = NO_RANK;
    if (left->next != NO_SYMBOL)
        scratch->symbols[left->next].previous = position;
    rank_pair(merges, scratch, position);
    if (left->previous != NO_SYMBOL)
        rank_pair(merges, scratch, left->previous);
}

// The token that the text at `*at` starts as, or NO_TOKEN. Moves `*at` past it.
static int32_t next_symbol(const Merges *merges, Slice text, size_t *at) {
    const size_t length = merges->by_characters ? character_length(text.data[*at]) : 1;
    const bool is_whole = length > 1 && length <= text.length - *at; // a window may end inside a character
    const int32_t character =
        is_whole ? vocabulary_find(merges->vocabulary, (Slice){text.data + *at, length}) : NO_TOKEN;
    if (character == NO_TOKEN)
        return merges->byte_tokens[(uint8_t)text.data[(*at)++]];
    *at += length;
    return character;
}

// Leaves the text's tokens as a list that starts at the first symbol. Returns how many symbols it began with, or -1
// when out of memory.
static int32_t merge_all(const Merges *merges, Slice text, MergeScratch *scratch) {
    // The heap starts with at most an entry a byte, and each merge takes one and adds at most two.
    if (!ARRAY_RESERVE(scratch->symbols, scratch->symbol_capacity, text.length) ||
        !ARRAY_RESERVE(scratch->heap, scratch->heap_capacity, 2 * text.length))
        return -1;
    Symbol *symbols = scratch->symbols;
    int32_t count = 0;
    for (size_t at = 0; at < text.length;) {
        const int32_t token = next_symbol(merges, text, &at);
        if (token != NO_TOKEN) {
            symbols[count] = (Symbol){.token = token, .previous = count - 1, .next = count + 1};
            count++;
        }
    }
    if (count)
        symbols[count - 1].next = NO_SYMBOL;
    for (int32_t position = 0; position < count; position++)
        rank_pair(merges, scratch, position);
    while (scratch->heap_count) {
        const uint64_t key = heap_pop(scratch);
        const int32_t position = (int32_t)(key & UINT32_MAX);
        const uint32_t rank = symbols[position].rank;
        if (rank != NO_RANK && priority_of(merges, rank) == key >> 32) // else the pair has changed since it was pushed
            merge_pair(merges, scratch, position);
    }
    return count;
}

// Where a symbol's first byte is in the text. A byte with no token has no symbol.
static size_t offset_of(const Merges *merges, Slice text, int32_t position) {
    size_t offset = 0;
    while (position)
        position -= next_symbol(merges, text, &offset) != NO_TOKEN;
    return offset;
}

// A long piece is merged a window at a time, as its symbols take 32 times its size. That is exact: tokens are the
// encoding of their text if each two neighbours are the encoding of theirs. So a window starts with the last token that
// was kept of the one before, and must find it again. Otherwise the piece is begun anew, with larger windows.
bool merges_apply(const Merges *merges, Slice piece, MergeScratch *scratch, TokenList *out) {
    const size_t first = out->count;
    for (size_t at = 0, window = WINDOW_BYTES; !token_list_overflows(out);) {
        const bool is_last = piece.length - at <= window;
        const Slice text = {piece.data + at, MIN(window, piece.length - at)};
        const int32_t count = merge_all(merges, text, scratch);
        if (count < 0 || !ARRAY_RESERVE(out->ids, out->capacity, out->count + (size_t)count + 1))
            return false;
        const Symbol *symbols = scratch->symbols;
        const bool joins = !at || (count && symbols[0].token == out->ids[--out->count]);
        const int32_t settled = is_last ? count : count - count / 8; // what follows the window may change its end
        int32_t last_kept = 0;
        for (int32_t position = 0; position != NO_SYMBOL && position < settled; position = symbols[position].next)
            out->ids[out->count++] = symbols[last_kept = position].token;
        if (joins && is_last)
            break;
        if (joins && last_kept) {
            at += offset_of(merges, text, last_kept);
        } else {
            out->count = first;
            at = 0;
            window *= 4;
        }
    }
    return true;
}

void merge_scratch_free(MergeScratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}
