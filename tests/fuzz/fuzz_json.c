// Any text. What parses must be written as standard JSON, which parses to the same value and is then written alike.
#include <string.h>

#include "harness.h"

void fuzz_setup(void) {
}

static bool has(Slice text, const char *word) {
    return memmem(text.data, text.length, word, strlen(word));
}

bool fuzz_one(Slice input) {
    json_object *value, *again;
    Error err = {0};
    if (!accepted(json_parse(input.data, input.length, &value, &err), &err))
        return false;
    Buffer written = {0}, rewritten = {0};
    json_write(value, &written);
    REQUIRE(is_json(slice_of_buffer(&written)));
    REQUIRE(json_parse(written.data, written.length, &again, &err));
    REQUIRE(json_object_equal(value, again) || has(input, "NaN") || has(input, "Infinity")); // which become null
    json_write(again, &rewritten);
    REQUIRE(same_bytes(slice_of_buffer(&written), slice_of_buffer(&rewritten)));
    json_object_put(value);
    json_object_put(again);
    buffer_free(&written);
    buffer_free(&rewritten);
    return true;
}
