// Each token's bytes and kind, and the way back from bytes to a text token.
#pragma once

#include "text/tokenizer.h"

enum { MAX_TOKEN_BYTES = 2048 };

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
    int32_t *slots; // open addressing over text tokens alone, so that no lookup can yield an added token
    size_t slot_mask;
} Vocabulary;

bool vocabulary_init(Vocabulary *vocabulary, int rows, Error *err);
void vocabulary_free(Vocabulary *vocabulary);

// `spelling` is as files have it: in the byte alphabet for TOKEN_TEXT, and plain for added tokens.
bool vocabulary_add(Vocabulary *vocabulary, int64_t id, TokenKind kind, Slice spelling, Error *err);

// The text token with these bytes, or NO_TOKEN.
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes);
int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Slice spelling);

// Both take any id: one that names no token is TOKEN_UNUSED and empty.
TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id);
Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id);

// Files spell each byte as one printable character, as GPT-2 did. Writes the bytes to `out`, which holds
// MAX_TOKEN_BYTES, and returns their count: 0 if they do not fit, or if a character is outside that alphabet.
size_t alphabet_decode(Slice spelling, char *out);

// Appends a token as files spell it.
void vocabulary_spell(const Vocabulary *vocabulary, int32_t id, Buffer *out);

// The size of an open-addressed table for `count` entries: a power of two that leaves half of it empty.
static inline size_t slot_count_for(size_t count) {
    size_t slots = 2;
    while (slots < 2 * count)
        slots *= 2;
    return slots;
}

// For a "%.*s" in a message.
#define QUOTED(slice) (int)((slice).length < 80 ? (slice).length : 80), (slice).data
