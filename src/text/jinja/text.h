// Strings that know who wrote each byte, and the output that new ones are built on.
#pragma once

#include <string.h>

#include "text/jinja/runtime.h"

// A view of UTF-8 that never changes. Positions are in bytes.
typedef struct {
    const char *bytes;      // never NULL, and not terminated
    const uint8_t *origins; // for each byte, or NULL when all have `origin`
    size_t length;
    TextOrigin origin;
} Text;

#define TEXT_NOT_FOUND SIZE_MAX

// The arguments for "%.*s" in an error message.
#define TEXT_QUOTE(text) (int)((text).length < 100 ? (text).length : 100), (text).bytes

static inline Text text_of(const char *string) {
    return (Text){.bytes = string, .length = strlen(string)};
}

static inline Text text_cut(Text text, size_t start, size_t end) {
    return (Text){text.bytes + start, text.origins ? text.origins + start : NULL, end - start, text.origin};
}

// Whether `part` is at `at`, which is inside the text or at its end.
static inline bool text_has(Text text, size_t at, Text part) {
    return part.length <= text.length - at && memcmp(text.bytes + at, part.bytes, part.length) == 0;
}

static inline bool text_is(Text text, const char *string) {
    size_t at = 0;
    while (at < text.length && string[at] && string[at] == text.bytes[at])
        at++;
    return at == text.length && !string[at];
}

static inline TextOrigin text_origin(Text text, size_t at) {
    return text.origins ? text.origins[at] : text.origin;
}

// The least trusted origin of any byte, for what is derived from the text as a whole.
TextOrigin text_overall_origin(Runtime *run, Text text);

// Where the character at `at` ends, and where the one before it starts.
size_t text_next(Text text, size_t at);
size_t text_previous(Text text, size_t at);
int32_t text_point(Text text, size_t at);

// Counts characters, and skips `count` of them or all that there are.
size_t text_count(Runtime *run, Text text);
size_t text_skip(Runtime *run, Text text, size_t at, size_t count);

size_t text_find(Runtime *run, Text text, size_t from, Text part);
size_t text_find_last(Runtime *run, Text text, Text part);

// Python's str.isspace.
bool point_is_space(int32_t point);

// Drops the characters in `set`, or white space when it is NULL.
typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Sides;
Text text_strip(Runtime *run, Text text, const Text *set, Sides sides);

// The line that starts at `*at`, as Python's str.splitlines has it. Moves `*at` past the line's ending.
Text text_line(Runtime *run, Text text, size_t *at);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE, // str.title: a word starts after anything but a cased letter
    CASE_WORDS, // the title filter: a word starts after white space, a hyphen or an opening bracket
} LetterCase;
Text text_change_case(Runtime *run, Text text, LetterCase wanted);

void text_copy(Text text, char *bytes, uint8_t *origins);

// A terminated copy, for the C library.
const char *text_terminate(Runtime *run, Text text);

// The output is a stack: to build a string, note the position, write, and take back what came after it.
static inline size_t output_position(const Runtime *run) {
    return run->output.text.length;
}

void output_text(Runtime *run, Text text);
void output_string(Runtime *run, const char *string, TextOrigin origin);
void output_point(Runtime *run, int32_t point, TextOrigin origin);
void output_printf(Runtime *run, TextOrigin origin, const char *format, ...) __attribute__((format(printf, 3, 4)));
Text output_take(Runtime *run, size_t start);
