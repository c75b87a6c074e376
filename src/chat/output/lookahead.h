// Tries patterns against the front of text that is still arriving.
#pragma once

#include "base/buffer.h"

// A pattern that is still undecided after this many bytes has failed.
enum { MAX_LOOKAHEAD = 1024 };

typedef struct Lookahead {
    Slice text;
    bool has_ended;    // no more text will come
    bool marks_tokens; // the text has CONTROL_MARK before each control token; otherwise a pattern's marks are ignored
    bool is_verbatim;  // a name may be any text at all, and keeps its white space
    bool waits;        // some pattern needs more text, so none after it is tried
    size_t length;     // of the match
    Slice name;        // what the pattern's first '*' matched
} Lookahead;

// In a pattern, ' ' is any white space, '?' a newline if there is one, '*' a name up to the next character, '$' the end
// of all text, and '|' ends the match, so that the rest is only looked at. Other characters stand for themselves.
bool lookahead_sees(Lookahead *look, const char *pattern);

// Tries each of a list that ends with NULL. The list itself may be NULL.
bool lookahead_sees_any(Lookahead *look, const char *const *patterns);

// Whether the pattern matches anywhere in a whole text that has no marks.
bool lookahead_finds(Slice text, const char *pattern);
