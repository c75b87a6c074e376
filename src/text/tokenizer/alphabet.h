// Files spell each byte of a token as one printable character, as GPT-2 did.
#pragma once

#include "base/buffer.h"

enum { MAX_TOKEN_BYTES = 2048 };

// Writes the bytes to `out`, which holds MAX_TOKEN_BYTES, and returns their count: 0 if they do not fit, or if a
// character is outside the alphabet.
size_t alphabet_decode(Slice spelling, char *out);

// Appends the spelling.
void alphabet_encode(Slice bytes, Buffer *out);
