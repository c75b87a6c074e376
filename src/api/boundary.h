// What every public function does at its edge: it takes and gives structs that carry their size, and reports errors.
#pragma once

#include "base/error.h"
#include "heron.h"

// `name` is the struct's, for messages. A `given` struct may be shorter or longer than this library's.
bool sized_check(const void *given, const char *name, Error *err);

// Fields that `given` lacks become zero. One that it sets, and that this library lacks, is an error.
bool sized_read(void *own, size_t own_size, const void *given, const char *name, Error *err);

// sized_read for one element of an array, whose stride is the first element's size.
bool sized_read_at(void *own, size_t own_size, const void *given, size_t index, const char *name, Error *err);

// `given` has passed sized_check. It keeps its size, and fields that this library lacks become zero.
void sized_write(void *given, const void *own, size_t own_size);

#define REQUIRE(argument, err) ((argument) || FAIL(err, ERROR_INVALID, #argument " is NULL"))

// For `return api_fail(...)`. `error` may be NULL.
heron_status api_fail(const Error *cause, heron_error *error);
heron_status api_fail_as(heron_status status, const char *message, heron_error *error);
