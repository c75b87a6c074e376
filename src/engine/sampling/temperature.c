// Divides the logits by the temperature. At 0 the best token is taken, and no later stage runs.
#include "engine/sampling/stage.h"

static bool is_active(const Sampling *sampling) {
    return sampling->temperature != 1;
}

static void filter(const Sampling *sampling, Past past, CandidateSet *set) {
    (void)past;
    set->scale *= sampling->temperature;
}

static void narrow(const Sampling *sampling, StageBounds *bounds) {
    bounds->scale *= sampling->temperature;
}

const SamplerStage TEMPERATURE_STAGE = {{"temperature", "temp"}, 't', NEEDS_BEST, is_active, .filter = filter,
                                        .narrow = narrow};
