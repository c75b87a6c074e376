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
    int longest;    // of the drafter's drafts
    double drafting_seconds, started;
} Speculator;

// A step as it stands before drafts are added.
typedef struct {
    Sequence *const *replying; // the sequences that have one row in it, and draw from that
    int replying_count;
    int rows, spare_rows;
    uint64_t busy_journals; // a bit for each that a running sequence has yet to replay
} StepOutline;

void speculator_draft(Speculator *speculator, Cache *cache, const StepOutline *step);

// Times the step, and so must be called as soon as it has run.
void speculator_note_step(Speculator *speculator);

// Judges the guesses by the last `drawn` tokens of the sequence, which came from the step that has just run.
void speculator_note_tokens(Speculator *speculator, const Sequence *sequence, int drawn);
