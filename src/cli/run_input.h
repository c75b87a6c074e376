// Prompts that are not typed at the terminal.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// Appends `argument` (which may be NULL) and then, after a blank line, standard input unless that is a terminal.
bool input_read_prompt(const char *argument, Buffer *prompt, Error *err);

// Fills an empty buffer from a file or a pipe, less its trailing newlines.
bool input_read_file(const char *path, Buffer *text, Error *err);

// Replaces `line` with the next of standard input, which a backslash at its end joins to the one after.
bool input_read_line(Buffer *line, bool *ended, Error *err);

// Refuses text that is not UTF-8; `name` says where it came from.
bool input_check_text(const char *name, Slice text, Error *err);
