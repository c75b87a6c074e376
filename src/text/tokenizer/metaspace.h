// SentencePiece's way with spaces, which its BPE and its Unigram share. Files spell a space as U+2581, text may hold
// that character for one too, and a text may get a space in front so that its first word is like any other.
#pragma once

#include "text/tokenizer/model.h"

#define METASPACE "\xe2\x96\x81"

typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST,   // before a text that starts with neither a space nor an added token
    PREFIX_MISSING, // before each stretch between added tokens that does not start with a space
    PREFIX_ALWAYS,  // before each stretch, as SentencePiece itself does; this one is part of normalising
} SpacePrefix;

typedef struct {
    SpacePrefix prefix;
    bool maps_spaces;      // some step of tokenizer.json turns spaces into U+2581
    bool maps_white_space; // any run of white space counts as one space, and none at a text's ends
    bool splits;           // each space starts a word that is encoded by itself
    bool joins_space[256]; // by byte: some piece has a space after it, so a word cannot be cut there
} Metaspace;

SpellingDecoder metaspace_decode;
void metaspace_spell(Slice bytes, Buffer *out);

// Appends the text with each U+2581 as a space.
void metaspace_append(Slice text, Buffer *out);

// Reads the pre-tokenizer of tokenizer.json. Call it after the normalizer, which may set `prefix` and `maps_spaces`.
bool metaspace_read_json(Metaspace *metaspace, json_object *root, Error *err);

// `adds_prefix` holds where the file does not say.
bool metaspace_read_gguf(Metaspace *metaspace, const Gguf *gguf, bool adds_prefix, Error *err);

// Call it after the settings are read, and before any text is encoded.
void metaspace_finish(Metaspace *metaspace, Tokenizer *tokenizer);
void metaspace_save(const Metaspace *metaspace, GgufWriter *writer);

// Gives normalised text its prefix, and hands it to `encode` in parts that no piece can span. It uses text_scratch.
bool metaspace_encode(const Metaspace *metaspace, Encoder *encoder, Slice text, StretchEncoder *encode, Error *err);
