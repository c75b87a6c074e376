#include "model/drafters/shortlist.h"

#include <stdlib.h>

enum { MIN_TOKENS = 32768, VOCABULARY_SHARE = 4, NOTED_CANDIDATES = 16 };

int shortlist_length(int vocabulary) {
    const int tokens = MAX(MIN_TOKENS, vocabulary / VOCABULARY_SHARE);
    return tokens < vocabulary && vocabulary % SHORTLIST_RUN == 0 ? tokens / SHORTLIST_RUN : 0;
}

bool shortlist_init(Shortlist *shortlist, int vocabulary) {
    const int length = shortlist_length(vocabulary), all_runs = length ? vocabulary / SHORTLIST_RUN : 0;
    *shortlist = (Shortlist){length, calloc((size_t)length + 1, sizeof(int32_t)), .all_runs = all_runs,
                             calloc((size_t)all_runs + 1, sizeof(int64_t))};
    if (!shortlist->runs || !shortlist->noted)
        return false;
    shortlist_reset(shortlist, false);
    return true;
}

void shortlist_reset(Shortlist *shortlist, bool is_fixed) {
    for (int run = 0; run < shortlist->all_runs; run++)
        shortlist->noted[run] = MAX(0, shortlist->length - run);
    for (int run = 0; run < shortlist->length; run++)
        shortlist->runs[run] = run;
    shortlist->now = shortlist->length;
    shortlist->changed = shortlist->length > 0;
    shortlist->is_fixed = is_fixed;
}

void shortlist_free(Shortlist *shortlist) {
    free(shortlist->runs);
    free(shortlist->noted);
}

void shortlist_note(Shortlist *shortlist, int32_t token) {
    const int run = token / SHORTLIST_RUN;
    if (run >= shortlist->all_runs || shortlist->is_fixed)
        return;
    if (!shortlist->noted[run]) {
        int32_t *stalest = shortlist->runs;
        for (int32_t *listed = stalest; listed < shortlist->runs + shortlist->length; listed++)
            if (shortlist->noted[*listed] < shortlist->noted[*stalest])
                stalest = listed;
        shortlist->noted[*stalest] = 0;
        *stalest = run;
        shortlist->changed = true;
    }
    shortlist->noted[run] = ++shortlist->now;
}

void shortlist_note_best(Shortlist *shortlist, const TopLogits *top) {
    for (int i = 0; i < MIN(top->count, NOTED_CANDIDATES); i++)
        shortlist_note(shortlist, top->best[i].token);
}
