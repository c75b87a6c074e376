#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

_Static_assert(MAX_VOCABULARY <= (1ULL << 32) / MAX_TOKEN_BYTES, "offsets are 32 bits wide");
_Static_assert((int)MAX_VOCABULARY <= MAX_INDEX_COUNT && (int)NO_TOKEN == NOT_INDEXED, "ids are an index's numbers");

bool vocabulary_init(Vocabulary *vocabulary, int rows, Error *err) {
    *vocabulary = (Vocabulary){.entries = malloc((size_t)rows * sizeof(TokenEntry)), .rows = rows};
    if (!vocabulary->entries || !index_init(&vocabulary->by_bytes, (size_t)rows))
        return FAIL_MEMORY(err);
    for (int id = 0; id < rows; id++)
        vocabulary->entries[id] = (TokenEntry){.kind = TOKEN_UNUSED};
    return true;
}

void vocabulary_free(Vocabulary *vocabulary) {
    free(vocabulary->entries);
    index_free(&vocabulary->by_bytes);
    buffer_free(&vocabulary->text);
}

typedef struct {
    const Vocabulary *vocabulary;
    Slice bytes;
} Search;

static bool has_bytes(const void *key, int32_t id) {
    const Search *search = key;
    const TokenEntry *entry = &search->vocabulary->entries[id];
    return entry->length == search->bytes.length &&
           memcmp(search->vocabulary->text.data + entry->offset, search->bytes.data, entry->length) == 0;
}

static uint64_t hash_of(Slice bytes) {
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a
    for (size_t i = 0; i < bytes.length; i++)
        hash = (hash ^ (uint8_t)bytes.data[i]) * 0x100000001b3;
    return hash;
}

static IndexPlace find_place(const Vocabulary *vocabulary, Slice bytes) {
    return index_find(&vocabulary->by_bytes, hash_of(bytes), has_bytes, &(Search){vocabulary, bytes});
}

void vocabulary_prefetch(const Vocabulary *vocabulary, Slice bytes) {
    index_prefetch(&vocabulary->by_bytes, hash_of(bytes));
}

static bool store(Vocabulary *vocabulary, int32_t id, TokenKind kind, Slice bytes, Error *err) {
    if (bytes.length > MAX_TOKEN_BYTES)
        return FAIL(err, ERROR_LIMIT, "token %d is longer than the limit of %d bytes", id, MAX_TOKEN_BYTES);
    vocabulary->entries[id] =
        (TokenEntry){.offset = (uint32_t)vocabulary->text.length, .length = (uint16_t)bytes.length, .kind = kind};
    vocabulary->size = MAX(vocabulary->size, id + 1);
    buffer_append(&vocabulary->text, bytes.data, bytes.length);
    return !vocabulary->text.failed || FAIL_MEMORY(err);
}

bool vocabulary_add(Vocabulary *vocabulary, int64_t id, TokenKind kind, Slice spelling, Error *err) {
    if (id < 0 || id >= vocabulary->rows)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", outside the model's vocabulary of %d",
                    QUOTED(spelling), id, vocabulary->rows);
    if (vocabulary_kind(vocabulary, id) != TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", which another token has too",
                    QUOTED(spelling), id);
    char decoded[MAX_TOKEN_BYTES];
    const Slice bytes = {decoded, kind == TOKEN_TEXT ? alphabet_decode(spelling, decoded) : 0};
    if (!bytes.length) // added, or outside the alphabet: no text merges into it, and it reads as it is written
        return store(vocabulary, (int32_t)id, kind, spelling, err);
    const IndexPlace place = find_place(vocabulary, bytes);
    if (index_get(place) != NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' is listed twice", QUOTED(spelling));
    index_set(place, (int32_t)id);
    return store(vocabulary, (int32_t)id, kind, bytes, err);
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes) {
    return bytes.length <= MAX_TOKEN_BYTES ? index_get(find_place(vocabulary, bytes)) : NO_TOKEN;
}

int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Slice spelling) {
    char decoded[MAX_TOKEN_BYTES];
    return vocabulary_find(vocabulary, (Slice){decoded, alphabet_decode(spelling, decoded)});
}

TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id) {
    return id >= 0 && id < vocabulary->size ? vocabulary->entries[id].kind : TOKEN_UNUSED;
}

Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id) {
    if (vocabulary_kind(vocabulary, id) == TOKEN_UNUSED)
        return slice_of("");
    return (Slice){vocabulary->text.data + vocabulary->entries[id].offset, vocabulary->entries[id].length};
}

void vocabulary_spell(const Vocabulary *vocabulary, int32_t id, Buffer *out) {
    const Slice bytes = vocabulary_bytes(vocabulary, id);
    if (vocabulary_find(vocabulary, bytes) == id)
        alphabet_encode(bytes, out);
    else
        buffer_append(out, bytes.data, bytes.length);
}
