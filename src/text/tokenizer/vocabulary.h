// Each token's bytes and kind, and the way back from bytes to a text token.
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/alphabet.h"
#include "text/tokenizer/hash_index.h"

typedef struct {
    uint32_t offset; // into the vocabulary's text
    uint16_t length;
    uint8_t kind; // a TokenKind
    bool stops;
} TokenEntry;

typedef struct {
    TokenEntry *entries; // [rows]
    int rows;            // of the model's embedding
    int size;            // one more than the highest id given
    Buffer text;
    HashIndex by_bytes; // of text tokens alone, so that no lookup can yield an added token
} Vocabulary;

bool vocabulary_init(Vocabulary *vocabulary, int rows, Error *err);
void vocabulary_free(Vocabulary *vocabulary);

// `spelling` is as files have it: in the byte alphabet for TOKEN_TEXT, and plain for added tokens.
bool vocabulary_add(Vocabulary *vocabulary, int64_t id, TokenKind kind, Slice spelling, Error *err);

// The text token with these bytes, or NO_TOKEN.
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes);
int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Slice spelling);

// Makes it quicker to add or find these bytes soon.
void vocabulary_prefetch(const Vocabulary *vocabulary, Slice bytes);

// Both take any id: one that names no token is TOKEN_UNUSED and empty.
TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id);
Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id);

// Appends a token as files spell it.
void vocabulary_spell(const Vocabulary *vocabulary, int32_t id, Buffer *out);

// For a "%.*s" in a message.
#define QUOTED(slice) (int)((slice).length < 80 ? (slice).length : 80), (slice).data
