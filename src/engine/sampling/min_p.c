// Keeps the tokens that are at least p times as likely as the best.
#include <math.h>

#include "engine/sampling/stage.h"

static bool is_active(const Sampling *sampling) {
    return sampling->min_p > 0;
}

static void filter(const Sampling *sampling, Past past, CandidateSet *set) {
    (void)past;
    const float lowest = logf(sampling->min_p);
    int kept = 0;
    for (int i = 0; i < set->count; i++)
        if (!(log_odds(set, set->items[i].score) < lowest))
            set->items[kept++] = set->items[i];
    set->count = kept;
    if (log_odds(set, set->rest) < lowest)
        set->rest = -INFINITY;
}

const SamplerStage MIN_P_STAGE = {{"min_p"}, 'm', NEEDS_BEST, is_active, .filter = filter};
