// Keeps the k likeliest tokens.
#include <math.h>

#include "engine/sampling/stage.h"

static bool is_active(const Sampling *sampling) {
    return sampling->top_k > 0;
}

static void filter(const Sampling *sampling, Past past, CandidateSet *set) {
    (void)past;
    if (sampling->top_k <= set->count)
        set->rest = -INFINITY;
    if (sampling->top_k < set->count)
        candidates_keep_best(set, sampling->top_k, INFINITY);
}

static void narrow(const Sampling *sampling, StageBounds *bounds) {
    if (!bounds->needs_tail)
        bounds->limit = sampling->top_k;
}

const SamplerStage TOP_K_STAGE = {{"top_k"}, 'k', NEEDS_BEST, is_active, .filter = filter, .narrow = narrow};
