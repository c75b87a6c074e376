// Watches a stream of text for the first of a request's stop strings, in linear time.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_STOP_STRINGS = 64 };

typedef struct StopPattern StopPattern;

// A zeroed StopStrings has no strings, and lets all text through.
typedef struct {
    StopPattern *patterns;
    int count;
    Slice held; // the stream's longest end that starts a stop string, and points into it; all of it once found
    bool found;
} StopStrings;

// Borrows the strings' bytes. Empty strings are ignored. Free it whatever the result.
bool stop_strings_init(StopStrings *stops, const Slice *strings, int count, Error *err);
void stop_strings_free(StopStrings *stops);

// Appends to `out` the text that can no longer be part of a match. The string that ends first wins, and the longest
// of those: it sets `found`, and it and all that follows are dropped. Whole characters in give whole characters out.
void stop_strings_feed(StopStrings *stops, Slice text, Buffer *out);

// At the end of a run of text, appends what was held back. Another run may follow.
void stop_strings_finish(StopStrings *stops, Buffer *out);
