// Pieces of JSON for the writers of replies, which check `out->failed` at the end.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// Text that is not UTF-8, as a file's name may be, is written with '?' for what is wrong with it.
void wire_string(Slice text, Buffer *out);

// `opening` is all that comes before the string, such as ",\"model\":".
void wire_member(const char *opening, Slice text, Buffer *out);

// Ends the object of an event in a stream.
#define EVENT_CLOSE "}\n\n"

// A call's arguments as an object, from their JSON text.
void wire_arguments(Slice text, Buffer *out);

// An array of the bytes' values.
void wire_bytes(Slice bytes, Buffer *out);

static inline const char *wire_bool(bool value) {
    return value ? "true" : "false";
}

// An object whose one member is `text`, which it frees.
bool wire_text_object(const char *key, Buffer *text, Buffer *out, Error *err);
