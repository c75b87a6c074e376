// Each token's bytes and kind, and the way back from bytes to a piece.
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/hash_index.h"

enum { MAX_TOKEN_BYTES = 2048 };

// How text comes to be a token.
typedef enum {
    FORM_VERBATIM, // only as a marker or a control token, or never
    FORM_PIECE,    // through the kind's algorithm, which finds it with vocabulary_find
    FORM_BYTE,     // as <0xNN>, for a character that is no piece
    FORM_WORD,     // as an added token that is plain text, such as "\n\n", and that anyone may therefore write
} TokenForm;

typedef struct {
    uint32_t offset; // into the vocabulary's text
    uint16_t length;
    uint8_t kind;                // a TokenKind
    uint8_t form : 2;            // a TokenForm
    bool stops : 1;              // it ends a reply
    bool lstrip : 1, rstrip : 1; // an added token takes in the white space on that side
} TokenEntry;

typedef struct {
    TokenEntry *entries; // [rows]
    int rows;            // of the model's embedding
    int size;            // one more than the highest id given
    Buffer text;
    HashIndex by_bytes; // of pieces alone, so that no lookup can yield a marker or a control token
    uint64_t *prefixes; // a bit for the hash of each start of a piece, or NULL; see vocabulary_index_prefixes
} Vocabulary;

typedef struct {
    int64_t id;
    Slice spelling; // as the file has it, for messages
    Slice bytes;
    TokenKind kind;
    TokenForm form;
} Token;

// Writes the bytes that a file's spelling stands for to `out`, which holds MAX_TOKEN_BYTES, and returns their count.
// 0 means that no text can yield the token, which then reads as it is spelled.
typedef size_t SpellingDecoder(Slice spelling, char *out);

bool vocabulary_init(Vocabulary *vocabulary, int rows, Error *err);
void vocabulary_free(Vocabulary *vocabulary);

// A word may be added again as a piece with the same id and bytes, and is then found both ways.
bool vocabulary_add(Vocabulary *vocabulary, const Token *token, Error *err);

// The piece with these bytes, or NO_TOKEN.
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes);

// Makes it quicker to add or find these bytes soon.
void vocabulary_prefetch(const Vocabulary *vocabulary, Slice bytes);

// Both take any id: one that names no token is TOKEN_UNUSED and empty.
TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id);
Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id);

// Prepares a finished vocabulary for vocabulary_next_prefix.
bool vocabulary_index_prefixes(Vocabulary *vocabulary, Error *err);

// A search for the pieces that valid UTF-8 `text` starts with. The other fields start as 0.
typedef struct {
    Slice text;
    size_t length; // of the piece that was found last
    uint64_t hash;
} PrefixSearch;

// The next longer piece, or NO_TOKEN when there is none.
int32_t vocabulary_next_prefix(const Vocabulary *vocabulary, PrefixSearch *search);

// For a "%.*s" in a message.
#define QUOTED(slice) (int)((slice).length < 80 ? (slice).length : 80), (slice).data
