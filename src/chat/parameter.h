// A tagged call's values are bare text, so only the tool's schema can tell 500 from "500".
#pragma once

#include "base/json.h"

enum {
    TYPE_STRING = 1,
    TYPE_NUMBER = 2, // integers too
    TYPE_BOOLEAN = 4,
    TYPE_NULL = 8,
    TYPE_OBJECT = 16,
    TYPE_ARRAY = 32,
    TYPE_ANY = 63,
};

// The schema of one of the properties that `parameters` lists, or NULL.
json_object *parameter_find(json_object *parameters, const char *key);

// The types that a parameter may have.
unsigned parameter_types(json_object *parameters, const char *key);

// Whether a value that starts so can only be a string, and need not be waited for.
bool parameter_is_string(Slice start, unsigned types);

// Appends a whole value as JSON: as another type if it reads as one that is allowed, and else as a string. `is_checked`
// says that a grammar has passed it. A NUL must follow the text.
void parameter_write(Slice text, unsigned types, bool is_checked, Buffer *out);
