#include "chat/output/stop_strings.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/utf8.h"

// A Knuth-Morris-Pratt matcher.
struct StopPattern {
    Slice text;
    size_t *borders; // [i]: the longest proper prefix of text[0..i] that also ends it
    size_t matched;
};

static size_t advance(const StopPattern *pattern, size_t matched, char byte) {
    while (matched && pattern->text.data[matched] != byte)
        matched = pattern->borders[matched - 1];
    return matched + (pattern->text.data[matched] == byte);
}

static bool add_pattern(StopStrings *stops, Slice text, Error *err) {
    if (utf8_valid_length(text.data, text.length) < text.length)
        return FAIL(err, ERROR_INVALID, "a stop string is not valid UTF-8");
    StopPattern *pattern = &stops->patterns[stops->count++];
    *pattern = (StopPattern){.text = text, .borders = calloc(text.length, sizeof(size_t))};
    if (!pattern->borders)
        return FAIL_MEMORY(err);
    for (size_t i = 1; i < text.length; i++)
        pattern->borders[i] = advance(pattern, pattern->borders[i - 1], text.data[i]);
    return true;
}

bool stop_strings_init(StopStrings *stops, const Slice *strings, int count, Error *err) {
    *stops = (StopStrings){0};
    if (count <= 0)
        return true;
    stops->patterns = calloc((size_t)count, sizeof(StopPattern));
    if (!stops->patterns)
        return FAIL_MEMORY(err);
    for (int i = 0; i < count; i++)
        if (strings[i].length && !add_pattern(stops, strings[i], err))
            return false;
    return true;
}

void stop_strings_free(StopStrings *stops) {
    for (int i = 0; i < stops->count; i++)
        free(stops->patterns[i].borders);
    free(stops->patterns);
}

// Returns the longest string that the byte completes, or else the longest partial match.
static Slice take_byte(StopStrings *stops, char byte) {
    Slice partial = {0}, whole = {0};
    for (int i = 0; i < stops->count; i++) {
        StopPattern *pattern = &stops->patterns[i];
        pattern->matched = advance(pattern, pattern->matched, byte);
        Slice *best = pattern->matched == pattern->text.length ? &whole : &partial;
        if (pattern->matched > best->length)
            *best = (Slice){pattern->text.data, pattern->matched};
    }
    stops->found = whole.length > 0;
    return stops->found ? whole : partial;
}

void stop_strings_feed(StopStrings *stops, Slice text, Buffer *out) {
    if (stops->found)
        return;
    const Slice before = stops->held;
    size_t taken = 0;
    while (taken < text.length && !stops->found)
        stops->held = take_byte(stops, text.data[taken++]);
    const size_t released = before.length + taken - stops->held.length, from_before = MIN(released, before.length);
    buffer_append(out, before.data, from_before);
    buffer_append(out, text.data, released - from_before);
}

void stop_strings_finish(StopStrings *stops, Buffer *out) {
    if (stops->found)
        return;
    buffer_append(out, stops->held.data, stops->held.length);
    stops->held = (Slice){0};
    for (int i = 0; i < stops->count; i++)
        stops->patterns[i].matched = 0;
}
