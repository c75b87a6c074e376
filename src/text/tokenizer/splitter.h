// The pre-tokenizer: cuts text into the pieces that merges stay inside.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_SPLIT_PASSES = 8 };

// A pass cuts each piece of the pass before, as a text of its own, into matches and the stretches between them.
// A zeroed Splitter has no passes.
typedef struct {
    pcre2_code *passes[MAX_SPLIT_PASSES];
    int pass_count;
} Splitter;

// tokenizer.json has patterns in two. In Oniguruma's, ^ and $ match at every line; in the other, at the text's ends.
typedef enum { SYNTAX_ONIGURUMA, SYNTAX_FANCY_REGEX } PatternSyntax;

bool splitter_add_pass(Splitter *splitter, Slice pattern, PatternSyntax syntax, Error *err);
void splitter_free(Splitter *splitter);

// A piece is never empty.
typedef bool PieceHandler(void *user, Slice piece, Error *err);

// Hands over the pieces of valid UTF-8 `text` in order, until the handler fails.
bool splitter_run(const Splitter *splitter, Slice text, PieceHandler *handler, void *user, Error *err);
