// Copies a JSON object as a model writes it, and mends the slips that have one meaning: a raw newline or a stray
// backslash in a string, and brackets that were never closed. All else goes through as it is.
#pragma once

#include "base/buffer.h"

// A zeroed JsonMender is ready for an opening bracket.
typedef struct {
    Buffer closers; // of the brackets that are open, outermost first
    bool in_string;
    char escape[6]; // held until it is known to be one
    size_t escape_length;
} JsonMender;

// Returns how many bytes it took. It stops after the object's end, or before a '<' outside a string.
size_t json_mender_feed(JsonMender *mender, Slice text, Buffer *out);

static inline bool json_mender_is_open(const JsonMender *mender) {
    return mender->closers.length > 0;
}

// Closes what is open, and is then ready again.
void json_mender_close(JsonMender *mender, Buffer *out);
void json_mender_free(JsonMender *mender);

// Whether every client will parse the text. json-c alone also takes NaN, "1.", single quotes and raw newlines.
bool json_is_standard(Slice text, bool *out_of_memory);
