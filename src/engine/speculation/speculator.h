// Gives the sequences of a step their drafts, and learns from what became of them. It touches no tensor.
#pragma once

#include "engine/sequence.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/pacer.h"

// Zeroed, it drafts nothing.
typedef struct {
    Pacer pacer;
    Drafter *drafter;      // if the settings have a model's drafts
    double (*clock)(void); // in seconds

    // Of the step that was planned.
    int timed_rows; // 0 if it also reads a prompt
    int longest;
    double drafting_seconds, started;
} Speculator;

// `replying` are those that have one row in the step, which has `rows` in all. `busy_journals` has a bit for each
// journal that a running sequence has yet to replay.
void speculator_draft(Speculator *speculator, Tree *tree, Sequence *const *replying, int count, int rows,
                      uint64_t busy_journals);

// As soon as the step has run.
void speculator_note_step(Speculator *speculator);

// The sequence has drawn its last `drawn` tokens from that step.
void speculator_note_tokens(Speculator *speculator, const Sequence *sequence, int drawn);
