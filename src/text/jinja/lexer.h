// Template source to lexemes, with Jinja's white space control applied: `-`, `+`, trim_blocks and lstrip_blocks.
#pragma once

#include "text/jinja/value.h"

typedef enum {
    LEXEME_TEXT,     // between tags
    LEXEME_NAME,     // keywords too
    LEXEME_SYMBOL,   // an operator, a bracket, or one of {{ }} {% %}
    LEXEME_CONSTANT, // a string or number
    LEXEME_END,
} LexemeKind;

typedef struct Lexeme {
    LexemeKind kind;
    int line;
    Text spelling;
    Value value;               // of a constant
    const struct Lexeme *next; // the end is followed by itself
} Lexeme;

// The lexemes point into the arena, not into `source`.
const Lexeme *lexer_scan(Runtime *run, Text source);
