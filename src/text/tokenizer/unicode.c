#include "text/tokenizer/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

int32_t next_character(Slice text, size_t *at) {
    int32_t point = (uint8_t)text.data[*at];
    const size_t length = character_length(text.data[*at]);
    if (length > 1)
        utf8proc_iterate((const uint8_t *)text.data + *at, (utf8proc_ssize_t)length, &point);
    *at += length;
    return point;
}

void append_character(Buffer *out, int32_t point) {
    uint8_t encoded[4];
    buffer_append(out, encoded, (size_t)utf8proc_encode_char(point, encoded));
}

bool is_unicode_space(int32_t point) {
    if (point < 0x80)
        return is_white_space((char)point);
    const utf8proc_category_t category = utf8proc_category(point);
    return point == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

Slice strip_left(Slice text) {
    size_t start = 0;
    for (size_t at = 0; at < text.length && is_unicode_space(next_character(text, &at));)
        start = at;
    return (Slice){text.data + start, text.length - start};
}

Slice strip_right(Slice text) {
    while (text.length) {
        size_t last = text.length - 1;
        while (is_continuation_byte(text.data[last]))
            last--;
        if (!is_unicode_space(next_character(text, &(size_t){last})))
            break;
        text.length = last;
    }
    return text;
}

// NFC. utf8proc decomposes and composes, but the marks are ordered here, as its own sort is quadratic in a run of them.

enum {
    MAX_DECOMPOSITION = 4, // code points, for one character
    CLASS_COUNT = 256,
    // Composes with nothing, but utf8proc 2.8 takes it for an empty final consonant and deletes it after a syllable.
    HANGUL_O_YAE = 0x11a7,
};

typedef struct {
    int32_t *points;
    size_t count, capacity;
} CodePoints;

static int combining_class(int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

// A stable counting sort by class.
static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
    size_t starts[CLASS_COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (int i = 1; i < CLASS_COUNT; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        spare[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
}

static void order_marks(int32_t *points, size_t count, int32_t *spare) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        bool ordered = true;
        for (int previous = 0; end < count; end++) {
            const int current = combining_class(points[end]);
            if (!current)
                break;
            ordered = ordered && previous <= current;
            previous = current;
        }
        if (!ordered)
            sort_marks(points + start, end - start, spare);
    }
}

// Moves decomposed code points to `out`.
static bool compose(CodePoints *pending, Buffer *out) {
    if (!pending->count)
        return true;
    // The second half is the sort's spare room, and then holds the terminator that utf8proc writes.
    if (!ARRAY_RESERVE(pending->points, pending->capacity, 2 * pending->count))
        return false;
    order_marks(pending->points, pending->count, pending->points + pending->count);
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags
    const utf8proc_option_t options = UTF8PROC_COMPOSE | UTF8PROC_STABLE;
    const utf8proc_ssize_t length = utf8proc_reencode(pending->points, (utf8proc_ssize_t)pending->count, options);
    buffer_append(out, pending->points, (size_t)length);
    pending->count = 0;
    return true;
}

static bool decompose(CodePoints *pending, int32_t point) {
    if (!ARRAY_RESERVE(pending->points, pending->capacity, pending->count + MAX_DECOMPOSITION))
        return false;
    pending->count += (size_t)utf8proc_decompose_char(point, pending->points + pending->count, MAX_DECOMPOSITION,
                                                      UTF8PROC_DECOMPOSE, NULL);
    return true;
}

// How many bytes from `start` cannot change: ASCII, but for its last character, which a mark may follow.
static size_t settled_length(Slice text, size_t start) {
    size_t end = start;
    while (end < text.length && (uint8_t)text.data[end] < 0x80)
        end++;
    return end == start || end == text.length ? end - start : end - start - 1;
}

bool nfc_append(Buffer *out, Slice text) {
    CodePoints pending = {0};
    bool ok = true;
    for (size_t at = 0; ok && at < text.length;) {
        const size_t settled = settled_length(text, at);
        if (settled) {
            ok = compose(&pending, out);
            buffer_append(out, text.data + at, settled);
            at += settled;
        } else {
            const int32_t point = next_character(text, &at);
            ok = (point != HANGUL_O_YAE || compose(&pending, out)) && decompose(&pending, point);
        }
    }
    ok = ok && compose(&pending, out);
    free(pending.points);
    return ok && !out->failed;
}
