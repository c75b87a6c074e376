// Follows one answer through a grammar, a token at a time. One thread at a time may use a matcher.
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/token_index.h"

typedef struct Matcher Matcher;

// Borrows both. matcher_free touches neither.
Matcher *matcher_new(const Grammar *grammar, const TokenIndex *index, Error *err);
void matcher_free(Matcher *matcher);

// A bit for each token below tokenizer_size, valid until the next call on this matcher; NULL when out of memory. Stop
// tokens are allowed exactly where the text is complete.
const uint64_t *matcher_allowed(Matcher *matcher);

// False, and nothing changes, if the token is not allowed.
bool matcher_take(Matcher *matcher, int32_t token);
