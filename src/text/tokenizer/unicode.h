// The Unicode operations that tokenizers need. Every text is valid UTF-8.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

static inline bool is_continuation_byte(char byte) {
    return ((uint8_t)byte & 0xc0) == 0x80;
}

// The length of the character that starts with this byte.
static inline size_t character_length(char first) {
    const uint8_t byte = (uint8_t)first;
    return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

// The code point at `*at`, which moves past it.
int32_t next_character(Slice text, size_t *at);
void append_character(Buffer *out, int32_t point);

// The property White_Space.
bool is_unicode_space(int32_t point);

// The text without White_Space at one end.
Slice strip_left(Slice text);
Slice strip_right(Slice text);

// Appends normalisation form C, in linear time. False when out of memory.
bool nfc_append(Buffer *out, Slice text);
