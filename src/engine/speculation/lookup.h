// Prompt lookup: guesses that a text will go on as it did when it last ended this way.
#pragma once

#include "device/step.h"

enum { MAX_LOOKUP_MATCH = 32 };

typedef struct {
    int match; // how many of the last tokens were seen before; 0 for no guess
    int32_t tokens[MAX_DRAFTS];
} Lookup;

// Takes the longest match, and of those the latest.
Lookup lookup_continuation(const int32_t *tokens, int length);
