// json-c with the settings that heron always wants. JSON's null is NULL there, so it reads as an absent value.
#pragma once

#include <json-c/json.h>

#include "base/buffer.h"
#include "base/error.h"

enum { JSON_MAX_DEPTH = 128 };

// Strict, valid UTF-8, with an optional byte order mark. Release `*out` with json_object_put.
bool json_parse(const char *text, size_t length, json_object **out, Error *err);

// As JSON spells one.
bool json_is_number(Slice text);

// The object that a file holds, to read from. It may be huge, so it is not made fit for json_write.
json_object *json_read_file(const char *path, Error *err);

// Borrowed. NULL when `object` is no object or lacks the key, so that calls chain.
json_object *json_member(json_object *object, const char *key);

// Borrowed. NULL when the value is not a string.
const char *json_member_string(json_object *object, const char *key);

// A string's bytes, NULs included; empty for any other value.
Slice json_slice(json_object *value);

// 0 for anything but an array.
size_t json_length(json_object *array);

// Sets a member of `*object`, which it makes if that is NULL. Takes over `value`; NULL there, as from a constructor
// that failed, gives false.
bool json_set(json_object **object, const char *key, json_object *value);

// Appends the value with no white space, and json_parse's NaN or Infinity as null. It uses room inside `value`, so only
// one thread at a time may write that.
void json_write(json_object *value, Buffer *out);

// Appends valid UTF-8 as it stands between the quotes of a JSON string.
void json_write_escaped(Slice text, Buffer *out);
