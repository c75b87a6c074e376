// Finds added tokens in text, where the text's origins allow them.
#pragma once

#include "text/tokenizer.h"

typedef struct AddedNode AddedNode;

// A trie. A zeroed one is empty and ready.
typedef struct {
    uint32_t roots[256]; // by first byte; a link is a node's index plus one, and 0 is none
    AddedNode *nodes;
    size_t count, capacity;
} AddedTokens;

typedef struct {
    size_t start, end;
    int32_t token;
} AddedMatch;

// `kind` decides who may write the token: anyone for TOKEN_TEXT, and the template alone for TOKEN_CONTROL.
bool added_insert(AddedTokens *added, Slice text, int32_t token, TokenKind kind, Error *err);
void added_free(AddedTokens *added);

// The token with exactly this text, or NO_TOKEN.
int32_t added_find(const AddedTokens *added, Slice text);

// The leftmost allowed token from `start` on, and the longest there. With none, NO_TOKEN at the end of the text.
AddedMatch added_next(const AddedTokens *added, Slice text, const uint8_t *origins, size_t start);
