#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/run/terminal.h"

bool terminal_is_capable(FILE *stream) {
    const char *type = getenv("TERM");
    return isatty(fileno(stream)) && type && *type && strcmp(type, "dumb") != 0;
}

Output output_open(FILE *stream, bool dim) {
    const char *no_colour = getenv("NO_COLOR");
    return (Output){.stream = stream,
                    .terminal = isatty(fileno(stream)),
                    .dim = dim && terminal_is_capable(stream) && !(no_colour && *no_colour)};
}

// Control characters, but for newline and tab, become their Unicode pictures, or U+FFFD where there is none.
static void append_harmless(Buffer *shown, Slice text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    for (size_t i = 0; i < text.length; i++) {
        const unsigned char byte = bytes[i];
        if (byte == '\r') // nearly always half of a line ending
            continue;
        if (byte == 0xc2 && i + 1 < text.length && bytes[i + 1] < 0xa0) { // U+0080 to U+009F
            buffer_append_string(shown, "\ufffd");
            i++;
        } else if (byte == 0x7f) {
            buffer_append_string(shown, "\u2421");
        } else if (byte < 0x20 && byte != '\n' && byte != '\t') {
            buffer_append(shown, (unsigned char[]){0xe2, 0x90, 0x80 + byte}, 3); // U+2400 + byte
        } else {
            buffer_append(shown, &byte, 1);
        }
    }
}

static void write_bytes(Output *output, const char *bytes, size_t length) {
    if (fwrite(bytes, 1, length, output->stream) != length || fflush(output->stream) != 0)
        output->failure = errno;
}

void output_write(Output *output, Slice text) {
    if (output->failure || !text.length)
        return;
    output->mid_line = text.data[text.length - 1] != '\n';
    if (!output->terminal) {
        write_bytes(output, text.data, text.length);
        return;
    }
    // Each piece resets its own style, so that no signal can leave the terminal dim.
    Buffer shown = {0};
    buffer_append_string(&shown, output->dim ? "\033[2m" : "");
    append_harmless(&shown, text);
    buffer_append_string(&shown, output->dim ? "\033[22m" : "");
    if (shown.failed)
        output->failure = ENOMEM;
    else
        write_bytes(output, shown.data, shown.length);
    buffer_free(&shown);
}

void output_end_line(Output *output) {
    if (output->mid_line)
        output_write(output, slice_of("\n"));
}
