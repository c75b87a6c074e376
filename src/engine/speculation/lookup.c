// A scan needs no index to build, keep or plan memory for, and costs far less than attending to the same tokens.
#include "engine/speculation/lookup.h"

Lookup lookup_continuation(const int32_t *tokens, int length) {
    Lookup lookup = {0};
    int source = 0;
    for (int end = length - 1; end > lookup.match && lookup.match < MAX_LOOKUP_MATCH; end--) {
        int match = 0;
        while (match < MIN(end, MAX_LOOKUP_MATCH) && tokens[end - 1 - match] == tokens[length - 1 - match])
            match++;
        if (match > lookup.match) {
            lookup.match = match;
            source = end;
        }
    }
    for (int i = 0; lookup.match && i < MAX_DRAFTS; i++) // a text that repeats itself runs on into the guess
        lookup.tokens[i] = source + i < length ? tokens[source + i] : lookup.tokens[source + i - length];
    return lookup;
}
