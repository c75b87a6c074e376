// Gives a value that a model wrote as text its type.
#pragma once

#include "text/grammar/schema_types.h"

// Whether a value that starts so can only be a string, and need not be waited for.
bool parameter_is_string(Slice start, unsigned types);

// Appends a whole value as JSON: as another type if it reads as one that is allowed, and else as a string. `is_checked`
// says that a grammar has passed it.
void parameter_write(Slice text, unsigned types, bool is_checked, Buffer *out);

// For a value that may not be a string. Appends it as one of the types, if that is plainly what the text means, however
// it is spelled. False, and nothing is appended, otherwise.
bool parameter_convert(Slice text, unsigned types, Buffer *out);

// Appends all of a call's arguments, if they are an object or a string that plainly means one.
bool parameter_convert_object(json_object *given, Buffer *out);
