// Chooses how many tokens to draft, down to none, from how often drafts have been right and what steps have cost. It
// has no clock of its own.
#pragma once

#include "engine/speculation/lookup.h"
#include "engine/speculation/settings.h"

// How often something came true, lately.
typedef struct {
    double mean;
    int trials;
} Odds;

enum { LOOKUP_GRADES = 8 }; // of a match's length

// A new pacer is zeroed but for its settings.
typedef struct {
    SpeculationSettings settings;
    Odds lookup[LOOKUP_GRADES], model[MAX_DRAFTS]; // that a draft is right if those before it are

    // A step takes `level` seconds times its cost. The level follows the depth of the context and the load on the
    // machine, so that a cost that was measured long ago still holds. A cost is 0 until it is measured.
    double level;
    double step_costs[MAX_STEP_SPANS + MAX_DRAFT_ROWS + 1]; // by rows
    double draft_costs[MAX_DRAFTS + 1];                     // by the longest draft
    int last_rows;                                          // of the step before, or 0 if it was not timed

    double savings; // cost that may go to trying a length which does not seem the best
    int trials;
    bool drafter_idle; // the drafter runs only in such trials
} Pacer;

// One sequence's part in the choice.
typedef struct {
    int room;  // the most drafts that it may have
    int match; // of its lookup
    int wanted;
    bool looks_up; // the wanted drafts come from the lookup, not the drafter
} Offer;

// Fills in what each offer wants, for a step of `count` sequences that are replying, with up to `spare_rows` drafts in
// all.
void pacer_choose(Pacer *pacer, Offer *offers, int count, int spare_rows);

// Whether the `index`th token of a guess was right, when those before it were.
void pacer_note_lookup(Pacer *pacer, int match, int index, bool right);
void pacer_note_draft(Pacer *pacer, int index, bool right);

// Notes what a step took. `rows` is 0 for one that also read a prompt. `longest` is of the drafter's drafts.
void pacer_note_step(Pacer *pacer, int rows, double seconds, int longest, double drafting_seconds);
