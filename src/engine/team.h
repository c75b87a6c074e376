// From the user's options to the names of the cards to open.
#pragma once

#include "base/error.h"
#include "engine/options.h"

typedef struct {
    char name[64]; // empty for the best GPU, if there is one
    float share;
} Member;

// At least one, with the main card last.
typedef struct {
    Member members[MAX_CARDS];
    int count;
} Team;

// `names` is as EngineOptions.device.
bool team_choose(const char *names, const SplitOptions *split, Team *out, Error *err);
