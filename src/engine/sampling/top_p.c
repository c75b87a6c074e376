// Keeps the fewest of the likeliest tokens whose probabilities add up to p.
#include "engine/sampling/stage.h"

static bool is_active(const Sampling *sampling) {
    return sampling->top_p < 1;
}

static void filter(const Sampling *sampling, Past past, CandidateSet *set) {
    (void)past;
    candidates_keep_best(set, set->count, sampling->top_p);
}

const SamplerStage TOP_P_STAGE = {{"top_p", "nucleus"}, 'p', NEEDS_MASS, is_active, .filter = filter};
