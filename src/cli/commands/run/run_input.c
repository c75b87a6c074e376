#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/commands/run/terminal.h"

enum { MAX_INPUT_BYTES = 32 << 20, PATIENCE_MS = 2000 };

bool input_check_text(const char *name, Slice text, Error *err) {
    const size_t valid = utf8_valid_length(text.data, text.length);
    return valid == text.length || FAIL(err, ERROR_INVALID, "%s is not UTF-8 at byte %zu", name, valid);
}

static bool wait_for_input(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) != 0;
}

static bool read_to_end(int descriptor, const char *name, Buffer *input, Error *err) {
    char block[1 << 16];
    while (!input->failed) {
        wait_for_input(descriptor, -1); // an inherited descriptor may be non-blocking
        const ssize_t count = read(descriptor, block, sizeof block);
        if (count == 0 || (count < 0 && errno == EBADF)) // closed, or opened for writing as nohup does
            return true;
        if (count > 0)
            buffer_append(input, block, (size_t)count);
        else if (errno != EINTR && errno != EAGAIN)
            return FAIL(err, ERROR_IO, "cannot read %s: %s", name, strerror(errno));
        if (input->length > MAX_INPUT_BYTES)
            return FAIL(err, ERROR_LIMIT, "%s is larger than %d MiB", name, MAX_INPUT_BYTES >> 20);
    }
    return FAIL_MEMORY(err);
}

static void drop_byte_order_mark(Buffer *text) {
    buffer_drop_front(text, utf8_mark_length(text->data, text->length));
}

static bool read_text(int descriptor, const char *name, Buffer *text, Error *err) {
    if (!read_to_end(descriptor, name, text, err) || !input_check_text(name, slice_of_buffer(text), err))
        return false;
    drop_byte_order_mark(text);
    while (text->length && (text->data[text->length - 1] == '\n' || text->data[text->length - 1] == '\r'))
        buffer_truncate(text, text->length - 1);
    return true;
}

bool input_read_file(const char *path, Buffer *text, Error *err) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(err, ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    const bool ok = read_text(descriptor, path, text, err);
    close(descriptor);
    return ok;
}

static bool drop_last(Buffer *text, char byte) {
    const bool found = text->length && text->data[text->length - 1] == byte;
    buffer_truncate(text, text->length - found);
    return found;
}

bool input_read_line(Buffer *line, bool *ended, Error *err) {
    buffer_truncate(line, 0);
    int byte;
    while ((byte = getchar()) != EOF) {
        if (byte == '\n') {
            drop_last(line, '\r');
            if (!drop_last(line, '\\'))
                break;
        }
        buffer_append(line, &(char){(char)byte}, 1);
        if (line->failed)
            return FAIL_MEMORY(err);
        if (line->length > MAX_INPUT_BYTES)
            return FAIL(err, ERROR_LIMIT, "a line of standard input is larger than %d MiB", MAX_INPUT_BYTES >> 20);
    }
    *ended = byte == EOF;
    if (ferror(stdin) && errno != EBADF)
        return FAIL(err, ERROR_IO, "cannot read standard input: %s", strerror(errno));
    drop_byte_order_mark(line);
    return input_check_text("a line of standard input", slice_of_buffer(line), err);
}

static bool append_standard_input(Buffer *prompt, Error *err) {
    // An idle pipe cannot be told from a slow command, and giving up on that would answer without its output.
    if (prompt->length && !wait_for_input(STDIN_FILENO, PATIENCE_MS))
        log_line(LOG_INFO, "waiting for standard input to end; if there is none to read, add </dev/null");
    Buffer input = {0};
    const bool ok = read_text(STDIN_FILENO, "standard input", &input, err);
    if (ok && input.length) {
        buffer_append_string(prompt, prompt->length ? "\n\n" : "");
        buffer_append(prompt, input.data, input.length);
    }
    buffer_free(&input);
    return ok;
}

bool input_read_prompt(const char *argument, Buffer *prompt, Error *err) {
    buffer_append_string(prompt, argument ? argument : "");
    if (!isatty(STDIN_FILENO) && !append_standard_input(prompt, err))
        return false;
    if (prompt->failed)
        return FAIL_MEMORY(err);
    return prompt->length || FAIL(err, ERROR_INVALID, "the prompt is empty: give PROMPT, or text on standard input");
}
