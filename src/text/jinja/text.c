#include "text/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/sizes.h"

static bool is_continuation(char byte) {
    return (byte & 0xc0) == 0x80;
}

TextOrigin text_overall_origin(Runtime *run, Text text) {
    runtime_spend_bytes(run, text.length);
    TextOrigin origin = ORIGIN_TEMPLATE;
    for (size_t at = 0; at < text.length; at++)
        origin = MAX(origin, text_origin(text, at));
    return origin;
}

size_t text_next(Text text, size_t at) {
    do
        at++;
    while (at < text.length && is_continuation(text.bytes[at]));
    return at;
}

size_t text_previous(Text text, size_t at) {
    do
        at--;
    while (at > 0 && is_continuation(text.bytes[at]));
    return at;
}

int32_t text_point(Text text, size_t at) {
    utf8proc_int32_t point;
    utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + at, (utf8proc_ssize_t)(text.length - at), &point);
    return point < 0 ? 0xfffd : point;
}

size_t text_count(Runtime *run, Text text) {
    runtime_spend_bytes(run, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at = text_next(text, at))
        count++;
    return count;
}

size_t text_skip(Runtime *run, Text text, size_t at, size_t count) {
    const size_t start = at;
    for (; count && at < text.length; count--)
        at = text_next(text, at);
    runtime_spend_bytes(run, at - start);
    return at;
}

size_t text_find(Runtime *run, Text text, size_t from, Text part) {
    const char *found = memmem(text.bytes + from, text.length - from, part.bytes, part.length);
    const size_t end = found ? (size_t)(found - text.bytes) : text.length;
    runtime_spend_bytes(run, end - from + part.length);
    return found ? end : TEXT_NOT_FOUND;
}

size_t text_find_last(Runtime *run, Text text, Text part) {
    for (size_t end = text.length + 1; end-- > part.length;) {
        runtime_spend_bytes(run, part.length / 8);
        if (text_has(text, end - part.length, part))
            return end - part.length;
    }
    return TEXT_NOT_FOUND;
}

bool point_is_space(int32_t point) {
    if (point < 0x80)
        return (point >= '\t' && point <= '\r') || (point >= 0x1c && point <= ' ');
    const utf8proc_category_t category = utf8proc_category(point);
    return point == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

static bool is_stripped(Runtime *run, Text text, size_t at, const Text *set) {
    runtime_spend(run, 1);
    if (!set)
        return point_is_space(text_point(text, at));
    return text_find(run, *set, 0, text_cut(text, at, text_next(text, at))) != TEXT_NOT_FOUND;
}

Text text_strip(Runtime *run, Text text, const Text *set, Sides sides) {
    while (sides & SIDE_LEFT && text.length && is_stripped(run, text, 0, set))
        text = text_cut(text, text_next(text, 0), text.length);
    while (sides & SIDE_RIGHT && text.length && is_stripped(run, text, text_previous(text, text.length), set))
        text.length = text_previous(text, text.length);
    return text;
}

static bool ends_line(int32_t point) {
    return (point >= '\n' && point <= '\r') || (point >= 0x1c && point <= 0x1e) || point == 0x85 || point == 0x2028 ||
           point == 0x2029;
}

Text text_line(Runtime *run, Text text, size_t *at) {
    size_t end = *at;
    while (end < text.length && !ends_line(text_point(text, end)))
        end = text_next(text, end);
    const Text line = text_cut(text, *at, end);
    runtime_spend(run, 1 + line.length / 2);
    *at = text_has(text, end, text_of("\r\n")) ? end + 2 : MIN(text_next(text, end), text.length);
    return line;
}

void text_copy(Text text, char *bytes, uint8_t *origins) {
    memcpy(bytes, text.bytes, text.length);
    if (text.origins)
        memcpy(origins, text.origins, text.length);
    else
        memset(origins, (int)text.origin, text.length);
}

const char *text_terminate(Runtime *run, Text text) {
    runtime_spend_bytes(run, text.length);
    char *copy = runtime_allocate(run, text.length + 1, 1);
    memcpy(copy, text.bytes, text.length);
    copy[text.length] = '\0';
    return copy;
}

void output_text(Runtime *run, Text text) {
    if (text.length > run->limits.output_bytes - output_position(run))
        runtime_fail_limit(run, "bytes of output", run->limits.output_bytes);
    runtime_spend_bytes(run, text.length);
    char *bytes = buffer_extend(&run->output.text, text.length);
    char *origins = buffer_extend(&run->output.origins, text.length);
    if (!bytes || !origins)
        runtime_fail_memory(run);
    text_copy(text, bytes, (uint8_t *)origins);
}

void output_string(Runtime *run, const char *string, TextOrigin origin) {
    output_text(run, (Text){.bytes = string, .length = strlen(string), .origin = origin});
}

void output_point(Runtime *run, int32_t point, TextOrigin origin) {
    utf8proc_uint8_t bytes[4];
    const size_t length = (size_t)utf8proc_encode_char(point, bytes);
    output_text(run, (Text){.bytes = (const char *)bytes, .length = length, .origin = origin});
}

void output_printf(Runtime *run, TextOrigin origin, const char *format, ...) {
    char printed[512]; // holds any one number
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(printed, sizeof printed, format, args);
    va_end(args);
    runtime_spend(run, 4 + (uint64_t)length);
    output_string(run, printed, origin);
}

Text output_take(Runtime *run, size_t start) {
    JinjaOutput *output = &run->output;
    const Text all = {.bytes = buffer_string(&output->text), .origins = (const uint8_t *)output->origins.data};
    const Text taken = text_cut(all, start, output->text.length);
    char *bytes = runtime_allocate(run, taken.length, 2);
    uint8_t *origins = (uint8_t *)bytes + taken.length;
    text_copy(taken, bytes, origins);
    buffer_truncate(&output->text, start);
    buffer_truncate(&output->origins, start);
    return (Text){.bytes = bytes, .origins = origins, .length = taken.length};
}
