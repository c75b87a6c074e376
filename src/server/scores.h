// The log-probabilities of a reply's tokens, kept until they are sent.
#pragma once

#include "runtime/instance.h"

// A zeroed Scores is empty and ready.
typedef struct {
    ScoredToken *tokens; // [count][width]: the one that was chosen, then the likeliest
    size_t count, capacity;
    int width;
    size_t characters_before; // in the raw prompt, and in the tokens that have been dropped
} Scores;

// Keeps an EVENT_TOKEN. False when out of memory.
bool scores_add(Scores *scores, const Event *event);
void scores_drop_all(Scores *scores);
void scores_free(Scores *scores);

static inline const ScoredToken *scores_row(const Scores *scores, size_t index) {
    return scores->tokens + index * scores->width;
}

// How many characters start in these bytes of UTF-8.
size_t count_characters(Slice bytes);
