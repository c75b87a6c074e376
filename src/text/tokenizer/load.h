// A tokenizer's parts, and the steps by which either kind of file fills them: tokens, then merges, then special ids.
#pragma once

#include "base/json.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/vocabulary.h"

struct Tokenizer {
    Vocabulary vocabulary;
    AddedTokens added;
    Merges merges;
    Splitter splitter;
    bool normalizes;     // to NFC
    bool ignores_merges; // a piece that is in the vocabulary is one token, whatever its merges would give
    bool adds_bos;
    int32_t bos, eos, closing;
};

bool load_from_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err);
bool load_from_folder(Tokenizer *tokenizer, const char *folder, Error *err);

// The stages around the model in tokenizer.json, whose tokens are already loaded.
bool load_pipeline(Tokenizer *tokenizer, json_object *root, Error *err);

bool load_added_token(Tokenizer *tokenizer, int64_t id, Slice text, bool special, Error *err);

// Call it after the last token and before the first of `count` merges.
bool load_begin_merges(Tokenizer *tokenizer, size_t count, Error *err);

// Spelled in the byte alphabet. A line is the two parts with a space between them.
bool load_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *err);
bool load_merge_line(Tokenizer *tokenizer, Slice line, Error *err);

// An id that names no token is ignored: no reply can hold it.
void load_stop(Tokenizer *tokenizer, int64_t id);

// Whether the token ends a reply whatever its file says.
bool load_stops_by_text(const Tokenizer *tokenizer, int32_t id);
