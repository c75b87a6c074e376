// Text to and from the terminal, pipes and files.
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "base/error.h"

// ---- Reads messages from the terminal, with line editing and a history that lasts as long as the chat.

typedef struct Editor Editor;

Editor *editor_open(Error *err);
void editor_close(Editor *editor);

// One message in UTF-8, without its last newline and valid until the next call. False at the end of input.
bool editor_read(Editor *editor, Slice *message);

// ---- Prompts that are not typed at the terminal.

// Appends `argument` (which may be NULL) and then, after a blank line, standard input unless that is a terminal.
bool input_read_prompt(const char *argument, Buffer *prompt, Error *err);

// Fills an empty buffer from a file or a pipe, less its trailing newlines.
bool input_read_file(const char *path, Buffer *text, Error *err);

// Replaces `line` with the next of standard input, which a backslash at its end joins to the one after.
bool input_read_line(Buffer *line, bool *ended, Error *err);

// Refuses text that is not UTF-8; `name` says where it came from.
bool input_check_text(const char *name, Slice text, Error *err);

// ---- Standard output or error, as a place for text that a model wrote.

typedef struct {
    FILE *stream;
    bool terminal;
    bool dim;
    bool mid_line;
    int failure; // the errno of the first write that failed; later ones do nothing
} Output;

// `dim` holds only on a terminal that wants styles.
Output output_open(FILE *stream, bool dim);

// Writes and flushes valid UTF-8. A file or a pipe gets it unchanged; a terminal is shown its control characters.
void output_write(Output *output, Slice text);

// Writes a newline unless a line has just ended.
void output_end_line(Output *output);

// Whether `stream` is a terminal that understands escape sequences.
bool terminal_is_capable(FILE *stream);
