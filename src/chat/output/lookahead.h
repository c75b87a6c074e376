// Tries patterns against the front of text that is still arriving.
#pragma once

#include "base/buffer.h"

// Past this, a pattern that is still undecided has failed.
enum { MAX_LOOKAHEAD = 1024 };

typedef struct {
    Slice text;
    bool has_ended;   // no more text will come
    bool is_verbatim; // a name is then any text at all
    bool waits;       // some pattern needs more text, so none after it is tried
    size_t length;    // of the match
    Slice name;       // what its '*' matched
} Lookahead;

// In a pattern, ' ' is any white space, '?' a newline if there is one, '*' a name up to the next character, '$' the end
// of all text, and '|' ends the match, so that the rest is only looked at. Other characters stand for themselves.
bool lookahead_sees(Lookahead *look, const char *pattern);
