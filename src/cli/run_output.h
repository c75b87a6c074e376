// Standard output or error, as a place for text that a model wrote.
#pragma once

#include <stdio.h>

#include "base/buffer.h"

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
