// What each kind of drafter does: it follows every step of its target, to keep its own K, V and state up to date, and
// it drafts. A draft pass leaves its output rows' hidden states in `picked`, before the last norm.
#pragma once

#include "model/layers.h"

// After the target's own ops for the step.
void drafter_follow(Model *model, const Step *step);

// Runs what the drafter has put off, if there is a drafter.
void drafter_catch_up(Model *model);

void mtp_follow(const Model *target, const Step *step);
void mtp_draft(const DraftModel *drafter, const Step *step, int pass);

void dflash_follow(const Model *target, const Step *step);
void dflash_draft(const DraftModel *drafter, const Step *step);

void small_model_follow(DraftModel *drafter, const Step *step);
void small_model_catch_up(DraftModel *drafter);
void small_model_draft(DraftModel *drafter, Step *step, int pass);
