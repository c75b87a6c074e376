// Growable bytes and arrays. A zeroed Buffer is empty and ready.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Bytes that may hold NUL. A terminator follows them once anything has been appended.
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed; // an append ran out of memory; later ones do nothing, so one check at the end is enough
} Buffer;

// Bytes that someone else owns.
typedef struct {
    const char *data;
    size_t length;
} Slice;

// Adds `length` unset bytes and returns them, or NULL.
char *buffer_extend(Buffer *buffer, size_t length);
void buffer_append(Buffer *buffer, const void *data, size_t length);
void buffer_append_string(Buffer *buffer, const char *text);
void buffer_printf(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_truncate(Buffer *buffer, size_t length);
void buffer_drop_front(Buffer *buffer, size_t length);
void buffer_free(Buffer *buffer);

// Never NULL.
const char *buffer_string(const Buffer *buffer);

Slice slice_of(const char *text);
Slice slice_of_buffer(const Buffer *buffer);
bool slice_equals(Slice slice, const char *text);
bool slice_starts_with(Slice slice, const char *text);
bool slice_ends_with(Slice slice, const char *text);

// Without ASCII white space at either end.
Slice slice_trim(Slice slice);

static inline bool is_white_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

// Grows the malloc'd array `items` to hold `needed` elements; `capacity` is a size_t. False leaves both as they were.
#define ARRAY_RESERVE(items, capacity, needed) array_reserve((void *)&(items), &(capacity), needed, sizeof *(items))
bool array_reserve(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);
