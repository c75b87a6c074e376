// Copies a JSON object or array as a model writes it, and mends the slips that have one meaning: a raw newline or a
// stray backslash in a string, a bracket that is missing, a comma too many, and Python's or JavaScript's spelling. All
// else goes through as it is.
#pragma once

#include "base/buffer.h"
#include "text/grammar/token_index.h"

// A zeroed JsonMender is ready for an opening bracket.
typedef struct {
    Buffer closers; // of the brackets that are open, outermost first
    char quote;     // the mark that opened the current string; 0 outside one
    char last;      // the latest byte outside strings, other than white space
    char escape[6]; // a backslash and what follows it, held until that is known to be an escape
    size_t escape_length;
    Buffer word;        // a word without quotes, held until it is whole
    Buffer doubtful;    // a comma or a wrong bracket, and the white space after it, held until what follows explains it
    bool has_respelled; // it has changed more than the inside of a string in double quotes
} JsonMender;

// Whether a byte outside a string starts a tag or a control token, and so ends the JSON before it.
static inline bool json_mender_stops_at(char byte) {
    return byte == '<' || byte == CONTROL_MARK;
}

// Returns how many bytes it took. It stops after the value's end, or before a byte that json_mender_stops_at.
size_t json_mender_feed(JsonMender *mender, Slice text, Buffer *out);

static inline bool json_mender_is_open(const JsonMender *mender) {
    return mender->closers.length > 0;
}

// Whether it is in a string or after a comma, where more than brackets is missing.
static inline bool json_mender_is_midway(const JsonMender *mender) {
    return mender->quote || mender->last == ',';
}

// Both give out what was held, and leave it zeroed. The first also closes what is open.
void json_mender_close(JsonMender *mender, Buffer *out);
void json_mender_cut(JsonMender *mender, Buffer *out);

void json_mender_free(JsonMender *mender); // which also zeroes it

// Whether every client will parse the text. json_parse also takes NaN and Infinity.
bool json_is_standard(Slice text, bool *out_of_memory);
