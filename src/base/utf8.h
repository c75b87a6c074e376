#pragma once

#include <stddef.h>

// The length of the longest prefix of `text` that is valid UTF-8.
size_t utf8_valid_length(const char *text, size_t length);

// The length of the byte order mark that `text` starts with, or 0.
size_t utf8_mark_length(const char *text, size_t length);

// Overwrites control characters and invalid bytes with '?', so that foreign text cannot break a line or steer a
// terminal.
void utf8_make_printable(char *text);
