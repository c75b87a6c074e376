// The part of the vocabulary that drafts are chosen from. The output head is most of what a draft would read, and few
// of its rows matter to any one text: those of low ids, which byte-pair encoding gives to common words, and those that
// lie near tokens which have come up lately. The list starts as the first and drifts to the second, so it follows a
// language or a subject. It names runs of the head's own rows, and so takes no memory.
#pragma once

#include "device/device.h"

typedef struct {
    int length;    // of `runs`; 0 when the whole vocabulary is used
    int32_t *runs; // each stands for SHORTLIST_RUN tokens
    bool changed;  // since the device was given them
    int all_runs;
    int64_t *noted; // for each of all the runs: when it last came up, or 0 if it is not listed
    int64_t now;
    bool is_fixed; // it notes nothing
} Shortlist;

int shortlist_length(int vocabulary);

// Free it whatever the result.
bool shortlist_init(Shortlist *shortlist, int vocabulary);
void shortlist_free(Shortlist *shortlist);

// Forgets all that it has noted.
void shortlist_reset(Shortlist *shortlist, bool is_fixed);

void shortlist_note(Shortlist *shortlist, int32_t token);

// Notes what the target has just thought likely, which is often what it says a little later.
void shortlist_note_best(Shortlist *shortlist, const TopLogits *top);

// The token of a column of the shortened logits.
static inline int32_t shortlist_token(const Shortlist *shortlist, int column) {
    return shortlist->length ? shortlist->runs[column / SHORTLIST_RUN] * SHORTLIST_RUN + column % SHORTLIST_RUN
                             : column;
}
