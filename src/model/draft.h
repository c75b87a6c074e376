// Runs the drafter of a model that has one. Its steps start from a sequence's own cursor, with the token that the
// target has yet to read as the first row. They write K and V from there on, which the target's next step puts right,
// and leave the sequence's state and journal as they are.
#pragma once

#include "model/model.h"

// MTP and a smaller model draft a token in each pass, from spans of one row. Each pass after the first has the first
// spans of the one before, in the same order. DFlash takes one pass, over the anchor and a mask for each draft.
//
// Returns the best few tokens for each output row, until the next call. A count of 0 means that the drafter's logits
// were not finite. The step's state numbers are changed.
TopLogits *model_draft(Model *model, Step *step, int pass, Error *err);

// Scores a DFlash output row's candidates as its authors do, given the token before, and sorts them again.
void model_rescore_drafts(const Model *model, int output_row, int32_t previous, TopLogits *candidates);

// Makes the drafter forget which tokens have come up lately. Unless it `learns`, it notes no more until the next call.
void model_reset_drafter(Model *model, bool learns);
