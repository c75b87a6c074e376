// One GGUF file: its metadata and its table of tensors, checked against the file's size.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "format/tensor_table.h"

typedef struct Gguf Gguf;

Gguf *gguf_open(const char *path, Error *err);
// A file that will grow to `whole_size`. Until its header and a little more are there, it fails as a damaged one does.
Gguf *gguf_open_start(const char *path, uint64_t whole_size, Error *err);
void gguf_close(Gguf *gguf);

const File *gguf_file(const Gguf *gguf);

// In file order. They point into the Gguf's own file.
const TensorTable *gguf_tensors(const Gguf *gguf);

bool gguf_has(const Gguf *gguf, const char *key);
bool gguf_has_prefix(const Gguf *gguf, const char *key_prefix);

// The keys in file order, each with all its bytes in the header. False past the last.
bool gguf_entry(const Gguf *gguf, size_t index, Slice *key, Slice *encoded);

// 0 for an absent key, or one that is no array.
size_t gguf_array_length(const Gguf *gguf, const char *key);

// An absent key leaves `*out` as it was, so set the default first. A value of another kind is an error that names
// the key. Integers of every width are read alike. Strings are not terminated, and live as long as the Gguf.
bool gguf_integer(const Gguf *gguf, const char *key, int64_t *out, Error *err);
bool gguf_float(const Gguf *gguf, const char *key, double *out, Error *err);
bool gguf_bool(const Gguf *gguf, const char *key, bool *out, Error *err);
bool gguf_string(const Gguf *gguf, const char *key, Slice *out, Error *err);
bool gguf_bytes(const Gguf *gguf, const char *key, Slice *out, Error *err); // an array of 8-bit integers

// Arrays are returned malloc'd; an absent key gives NULL and 0. Booleans read as integers.
bool gguf_integers(const Gguf *gguf, const char *key, int64_t **out, size_t *count, Error *err);
bool gguf_floats(const Gguf *gguf, const char *key, float **out, size_t *count, Error *err);
bool gguf_strings(const Gguf *gguf, const char *key, Slice **out, size_t *count, Error *err);
