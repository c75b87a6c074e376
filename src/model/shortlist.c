#include "model/shortlist.h"

#include <stdlib.h>

enum { MIN_TOKENS = 32768, VOCABULARY_SHARE = 4, NOTED_CANDIDATES = 16 };

int shortlist_length(int vocabulary) {
    const int tokens = MAX(MIN_TOKENS, vocabulary / VOCABULARY_SHARE);
    return tokens < vocabulary && vocabulary % SHORTLIST_RUN == 0 ? tokens / SHORTLIST_RUN : 0;
}

bool shortlist_init(Shortlist *shortlist, int vocabulary) {
    const int length = shortlist_length(vocabulary), all_runs = length ? vocabulary / SHORTLIST_RUN : 0;
    *shortlist = (Shortlist){length,   calloc((size_t)length + 1, sizeof(int32_t)),   length > 0,
                             all_runs, calloc((size_t)all_runs + 1, sizeof(int64_t)), length};
    if (!shortlist->runs || !shortlist->noted)
        return false;
    for (int run = 0; run < length; run++) {
        shortlist->runs[run] = run;
        shortlist->noted[run] = length - run;
    }
    return true;
}

void shortlist_free(Shortlist *shortlist) {
    free(shortlist->runs);
    free(shortlist->noted);
}

void shortlist_note(Shortlist *shortlist, int32_t token) {
    const int run = token / SHORTLIST_RUN;
    if (run >= shortlist->all_runs)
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

void shortlist_note_best(Shortlist *shortlist, const Selection *selection) {
    for (int i = 0; i < MIN(selection->count, NOTED_CANDIDATES); i++)
        shortlist_note(shortlist, selection->best[i].token);
}
