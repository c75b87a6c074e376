// JSON values, held in json-c's tree. JSON's null is NULL there, so it reads as an absent value.
//
// Parse and write only through this header. json-c's own parser and writer change large integers and some characters,
// and drop text without a word when an allocation fails.
#pragma once

#include <json-c/json.h>

#include "base/buffer.h"
#include "base/error.h"

enum { JSON_MAX_DEPTH = 128 };

// json-c's keys are C strings, so a NUL in one is held as these bytes, which valid UTF-8 never has.
#define JSON_NUL_IN_KEY "\xc0\x80"

// json_parse.c

// Standard JSON in UTF-8, with an optional byte order mark. Python's NaN and Infinity are taken too, and half a
// surrogate pair becomes U+FFFD. Release `*out` with json_object_put.
bool json_parse(const char *text, size_t length, json_object **out, Error *err);

// For JSON in heron's own source. NULL when out of memory.
json_object *json_literal(const char *text);

// The object that a file holds.
json_object *json_read_file(const char *path, Error *err);

// json.c

// As JSON spells one.
bool json_is_number(Slice text);

// An integer beyond 64 bits is a double that keeps its spelling. This is its sign and digits, and empty for any other
// value.
Slice json_big_integer(json_object *value);

// A parsed number's spelling, if a double may have lost some of it, and else NULL.
const char *json_long_spelling(json_object *value);

// Borrowed. NULL when `object` is no object or lacks the key, so that calls chain.
json_object *json_member(json_object *object, const char *key);

// Borrowed. NULL when the value is not a string.
const char *json_member_string(json_object *object, const char *key);

// A string's bytes, NULs included; empty for any other value.
Slice json_slice(json_object *value);

// 0 for anything but an array.
size_t json_length(json_object *array);

// Sets a member, and takes over `value`, for which NULL is JSON's null. False when out of memory.
bool json_add(json_object *object, const char *key, json_object *value);

// Sets a member of `*object`, which it makes if that is NULL. Takes over `value`; NULL there, as from a constructor
// that failed, gives false.
bool json_set(json_object **object, const char *key, json_object *value);

// These append the key for a member's name, and the name that a key stands for.
void json_key_encode(Slice name, Buffer *out);
void json_key_decode(const char *key, Buffer *out);

// json_write.c

// Appends the value with no white space. Parsed numbers keep their spelling, but NaN and Infinity become null.
void json_write(json_object *value, Buffer *out);

// Appends valid UTF-8 as it stands between the quotes of a JSON string.
void json_write_escaped(Slice text, Buffer *out);
