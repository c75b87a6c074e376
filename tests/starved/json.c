// starved_json: each input line is a text in hexadecimal. It is parsed and written back, and then again with each
// allocation failing in turn, which must give an error about memory. Prints the JSON, or "!" and the parser's message.
#include "base/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "starved/allocations.h"

// `failing` counts from 1. Returns whether that allocation was reached.
static bool copy_json(Slice text, long failing, Buffer *out, Error *err) {
    json_object *value;
    *err = (Error){0};
    *allocations_left = failing;
    if (json_parse(text.data, text.length, &value, err))
        json_write(value, out);
    if (out->failed)
        error_out_of_memory(err);
    json_object_put(value);
    return atomic_exchange(allocations_left, 0) <= 0;
}

static bool check(Slice text) {
    Buffer out = {0};
    Error err;
    copy_json(text, 0, &out, &err);
    printf("%s%s\n", err.code ? "!" : "", err.code ? err.message : out.data);
    for (long failing = 1;; failing++) {
        buffer_free(&out);
        const bool has_failed = copy_json(text, failing, &out, &err);
        if (!has_failed || err.code != ERROR_MEMORY) {
            buffer_free(&out);
            if (has_failed)
                fprintf(stderr, "allocation %ld went unnoticed in %.*s\n", failing, (int)text.length, text.data);
            return !has_failed;
        }
    }
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    while (getline(&line, &capacity, stdin) > 0) {
        const size_t length = strlen(line) / 2;
        for (size_t i = 0; i < length; i++)
            line[i] = (char)strtol((char[]){line[2 * i], line[2 * i + 1], '\0'}, NULL, 16);
        ok &= check((Slice){line, length});
    }
    free(line);
    return !ok;
}
