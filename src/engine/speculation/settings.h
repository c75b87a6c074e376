// From the user's options to a drafter, and how much it may draft.
#pragma once

#include "engine/options.h"
#include "model/checkpoint.h"

// Gives the model at `path` the drafter that the options name or, left to choose, the MTP head that its files hold.
bool speculation_open_drafter(Checkpoint *model, const char *path, const SpeculationOptions *options, Error *err);

enum { MAX_DRAFT_ROWS = 256 }; // in one step, over all sequences

// Zeroed, nothing is drafted.
typedef struct {
    bool paced;                      // lengths follow what is measured; otherwise they are the longest
    int lookup_drafts, model_drafts; // the most for one sequence in a step
    int sequences, rows;             // the most that draft in a step, and the most drafts among them
} SpeculationSettings;

SpeculationSettings speculation_settings(const Checkpoint *model, const SpeculationOptions *options, int parallel);

static inline int speculation_drafts(const SpeculationSettings *settings) {
    return MAX(settings->lookup_drafts, settings->model_drafts);
}
