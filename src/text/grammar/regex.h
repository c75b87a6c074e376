// The regular part of ECMAScript's regular expressions, read as with the `u` flag.
#pragma once

#include "text/grammar/dfa.h"

// Accepts the texts in which the pattern matches anywhere. A refusal's message reads on from the pattern's name.
Dfa *regex_compile(Slice pattern, size_t *work, Error *err);

// Appends a pattern that matches `text` itself.
void regex_append_literal(Buffer *pattern, Slice text);
