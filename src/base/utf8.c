#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_valid_length(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        if ((unsigned char)text[at] < 0x80) {
            at++;
            continue;
        }
        utf8proc_int32_t point;
        const utf8proc_ssize_t size =
            utf8proc_iterate((const utf8proc_uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &point);
        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

size_t utf8_mark_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

void utf8_make_printable(char *text) {
    const char *end = text + strlen(text);
    while (text < end) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, end - text, &point);
        const size_t step = size < 0 ? 1 : (size_t)size;
        if (size < 0 || utf8proc_category(point) == UTF8PROC_CATEGORY_CC)
            memset(text, '?', step);
        text += step;
    }
}
