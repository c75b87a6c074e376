// Follows one answer through a grammar, a token at a time. One thread at a time may use a matcher.
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/token_index.h"

typedef struct Matcher Matcher;

// Borrows both. matcher_free touches neither.
Matcher *matcher_new(const Grammar *grammar, const TokenIndex *index, Error *err);
void matcher_free(Matcher *matcher);

size_t matcher_bytes(const Matcher *matcher); // with its grammar's

// A bit for each token below tokenizer_size, valid until the next call on this matcher. Stop tokens are allowed exactly
// where the text is complete. The work is bounded: where very many alternatives are open, some tokens of several bytes
// may be left out, though never a text. NULL past a further limit, and when out of memory.
const uint64_t *matcher_allowed(Matcher *matcher, Error *err);

// False, and nothing changes, if the token is not allowed.
bool matcher_take(Matcher *matcher, int32_t token);

// Begins again, with this text already written. False, and it is back at the start, if the text is not allowed.
bool matcher_restart(Matcher *matcher, Slice text);

bool matcher_is_complete(const Matcher *matcher);
