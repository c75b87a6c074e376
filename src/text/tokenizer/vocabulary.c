#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/tokenizer/unicode.h"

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
    free(vocabulary->prefixes);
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

static const uint64_t EMPTY_HASH = 0xcbf29ce484222325; // FNV-1a

static uint64_t extend_hash(uint64_t hash, char byte) {
    return (hash ^ (uint8_t)byte) * 0x100000001b3;
}

static uint64_t hash_of(Slice bytes) {
    uint64_t hash = EMPTY_HASH;
    for (size_t i = 0; i < bytes.length; i++)
        hash = extend_hash(hash, bytes.data[i]);
    return hash;
}

static IndexPlace find_place(const Vocabulary *vocabulary, Slice bytes, uint64_t hash) {
    return index_find(&vocabulary->by_bytes, hash, has_bytes, &(Search){vocabulary, bytes});
}

void vocabulary_prefetch(const Vocabulary *vocabulary, Slice bytes) {
    index_prefetch(&vocabulary->by_bytes, hash_of(bytes));
}

static bool store(Vocabulary *vocabulary, const Token *token, Error *err) {
    if (token->bytes.length > MAX_TOKEN_BYTES)
        return FAIL(err, ERROR_LIMIT, "token %" PRId64 " is longer than the limit of %d bytes", token->id,
                    MAX_TOKEN_BYTES);
    vocabulary->entries[token->id] = (TokenEntry){.offset = (uint32_t)vocabulary->text.length,
                                                  .length = (uint16_t)token->bytes.length,
                                                  .kind = token->kind,
                                                  .form = token->form};
    vocabulary->size = MAX(vocabulary->size, (int)token->id + 1);
    buffer_append(&vocabulary->text, token->bytes.data, token->bytes.length);
    return !vocabulary->text.failed || FAIL_MEMORY(err);
}

bool vocabulary_add(Vocabulary *vocabulary, const Token *token, Error *err) {
    const int64_t id = token->id;
    if (id < 0 || id >= vocabulary->rows)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", outside the model's vocabulary of %d",
                    QUOTED(token->spelling), id, vocabulary->rows);
    if (vocabulary_kind(vocabulary, id) == TOKEN_UNUSED) {
        if (!store(vocabulary, token, err))
            return false;
    } else if (vocabulary->entries[id].form != FORM_WORD ||
               !has_bytes(&(Search){vocabulary, token->bytes}, (int32_t)id)) {
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", which another token has too",
                    QUOTED(token->spelling), id);
    }
    if (token->form != FORM_PIECE)
        return true;
    const IndexPlace place = find_place(vocabulary, token->bytes, hash_of(token->bytes));
    if (index_get(place) != NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' is listed twice", QUOTED(token->spelling));
    index_set(place, (int32_t)id);
    return true;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes) {
    return bytes.length <= MAX_TOKEN_BYTES ? index_get(find_place(vocabulary, bytes, hash_of(bytes))) : NO_TOKEN;
}

TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id) {
    return id >= 0 && id < vocabulary->size ? vocabulary->entries[id].kind : TOKEN_UNUSED;
}

Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id) {
    if (vocabulary_kind(vocabulary, id) == TOKEN_UNUSED)
        return slice_of("");
    return (Slice){vocabulary->text.data + vocabulary->entries[id].offset, vocabulary->entries[id].length};
}

// The filter of prefixes has 16 bits for each slot of the index, so a search seldom goes on in vain.
static uint32_t prefix_bit(const Vocabulary *vocabulary, uint64_t hash) {
    return index_mix(hash) >> (32 - (vocabulary->by_bytes.bits + 4));
}

bool vocabulary_index_prefixes(Vocabulary *vocabulary, Error *err) {
    vocabulary->prefixes = calloc(DIVIDE_UP((size_t)16 << vocabulary->by_bytes.bits, 64), sizeof(uint64_t));
    if (!vocabulary->prefixes)
        return FAIL_MEMORY(err);
    for (int id = 0; id < vocabulary->size; id++) {
        const Slice bytes = vocabulary_bytes(vocabulary, id);
        uint64_t hash = EMPTY_HASH;
        for (size_t i = 0; i < bytes.length; i++) {
            hash = extend_hash(hash, bytes.data[i]);
            const uint32_t bit = prefix_bit(vocabulary, hash);
            if (i + 1 == bytes.length || !is_continuation_byte(bytes.data[i + 1]))
                vocabulary->prefixes[bit / 64] |= 1ULL << bit % 64;
        }
    }
    return true;
}

int32_t vocabulary_next_prefix(const Vocabulary *vocabulary, PrefixSearch *search) {
    const char *text = search->text.data;
    uint64_t hash = search->length ? search->hash : EMPTY_HASH;
    for (size_t length = search->length; length < MIN(search->text.length, MAX_TOKEN_BYTES);) {
        for (const size_t end = length + character_length(text[length]); length < end; length++)
            hash = extend_hash(hash, text[length]);
        const uint32_t bit = prefix_bit(vocabulary, hash);
        if (!(vocabulary->prefixes[bit / 64] >> bit % 64 & 1))
            break;
        const int32_t piece = index_get(find_place(vocabulary, (Slice){text, length}, hash));
        if (piece != NO_TOKEN) {
            search->length = length;
            search->hash = hash;
            return piece;
        }
    }
    return NO_TOKEN;
}
