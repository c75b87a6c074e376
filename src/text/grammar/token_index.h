// A vocabulary, arranged for finding the tokens that a grammar allows. It never changes once built.
//
// Tokens lie in tries, so that a prefix that fails is tried once. That is too slow inside a string, where nearly all
// pass, so tokens are first sorted into groups by the characters in them. Where any run of a group's characters would
// pass, the group's ready-made mask stands in for its trie.
#pragma once

#include "text/grammar/text_rule.h"
#include "text/tokenizer.h"

// To a grammar, a control token is this byte and then its spelling. UTF-8 never has the byte, so no text can pass for
// the token, and no string can hold it.
#define CONTROL_MARK '\xfe'
#define CONTROL_MARK_TEXT "\xfe"

enum {
    TOKEN_GROUPS = 7,
    SHORT_TOKEN = 16,       // characters; up to here there is a mask for each length
    MAX_TOKEN_BYTES = 1024, // a longer token is never allowed
};

// Nodes are in depth-first order.
typedef struct {
    uint8_t byte;
    uint8_t longest; // characters in the longest token from here down; UINT8_MAX in the last group
    uint16_t depth;  // bytes before this one
    int32_t token;   // that ends here, or NO_TOKEN
    int32_t skip;    // the first node that is not below this one
} TrieNode;

typedef struct {
    Alphabet alphabet; // empty for the last group, which has all other tokens and no masks
    int longest;       // in characters
    TrieNode *nodes;
    int32_t node_count;
    uint64_t *masks; // [SHORT_TOKEN + 1][mask_words]: the tokens of up to 1, 2, ... characters, and then all
} TokenGroup;

typedef struct TokenIndex {
    const Tokenizer *tokenizer;
    size_t mask_words;
    int longest; // in bytes
    TokenGroup groups[TOKEN_GROUPS];
    TokenList stops;
    Buffer controls;          // the text of each control token, with its mark
    uint32_t *control_starts; // by token: where its text is in `controls`
} TokenIndex;

// Borrows the tokenizer.
TokenIndex *token_index_new(const Tokenizer *tokenizer, Error *err);
void token_index_free(TokenIndex *index);

// What a token adds to an answer, with its mark if it is a control token. Empty for one that can be no part of it.
Slice token_index_text(const TokenIndex *index, int32_t token);
