#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

bool array_reserve(void *items_pointer, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;
    const size_t grown = MAX(needed, *capacity + *capacity / 2 + 8);
    void *items;
    memcpy((void *)&items, items_pointer, sizeof items);
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_pointer, (void *)&items, sizeof items);
    *capacity = grown;
    return true;
}

char *buffer_extend(Buffer *buffer, size_t length) {
    if (buffer->failed || length >= SIZE_MAX - buffer->length ||
        !ARRAY_RESERVE(buffer->data, buffer->capacity, buffer->length + length + 1)) {
        buffer->failed = true;
        return NULL;
    }
    char *added = buffer->data + buffer->length;
    added[length] = '\0';
    buffer->length += length;
    return added;
}

void buffer_append(Buffer *buffer, const void *data, size_t length) {
    char *added = buffer_extend(buffer, length);
    if (added && length)
        memcpy(added, data, length);
}

void buffer_append_string(Buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_append(buffer, text, (size_t)length);
    free(text);
}

void buffer_truncate(Buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

void buffer_drop_front(Buffer *buffer, size_t length) {
    if (length < buffer->length)
        memmove(buffer->data, buffer->data + length, buffer->length - length);
    buffer_truncate(buffer, buffer->length - MIN(length, buffer->length));
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

const char *buffer_string(const Buffer *buffer) {
    return buffer->data ? buffer->data : "";
}

Slice slice_of(const char *text) {
    return (Slice){text, strlen(text)};
}

bool slice_equals(Slice slice, const char *text) {
    return slice.length == strlen(text) && (!slice.length || memcmp(slice.data, text, slice.length) == 0);
}

Slice slice_of_buffer(const Buffer *buffer) {
    return (Slice){buffer_string(buffer), buffer->length};
}

bool slice_starts_with(Slice slice, const char *text) {
    const size_t length = strlen(text);
    return slice.length >= length && slice_equals((Slice){slice.data, length}, text);
}

bool slice_ends_with(Slice slice, const char *text) {
    const size_t length = strlen(text);
    return slice.length >= length && slice_equals((Slice){slice.data + slice.length - length, length}, text);
}

Slice slice_trim(Slice slice) {
    while (slice.length && is_white_space(slice.data[0]))
        slice.data++, slice.length--;
    while (slice.length && is_white_space(slice.data[slice.length - 1]))
        slice.length--;
    return slice;
}
