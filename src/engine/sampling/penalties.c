// The repetition, presence and frequency penalties.
#include "base/sizes.h"
#include "engine/sampling/stage.h"

static int window_start(const Sampling *sampling, Past past) {
    return sampling->repetition_window < 0 ? 0 : MAX(0, past.length - sampling->repetition_window);
}

static void penalise_repeats(const Sampling *sampling, Past past, bool *seen, float *logits) {
    const float penalty = sampling->repetition_penalty;
    const int first = window_start(sampling, past);
    for (int i = first; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        if (!seen[token])
            logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
        seen[token] = true;
    }
    for (int i = first; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static void penalise_counts(const Sampling *sampling, Past past, bool *seen, float *logits) {
    const int first = sampling->penalises_window ? window_start(sampling, past) : past.prompt_length;
    for (int i = first; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        logits[token] -= sampling->frequency_penalty + (seen[token] ? 0 : sampling->presence_penalty);
        seen[token] = true;
    }
    for (int i = first; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static bool penalises_repeats(const Sampling *sampling) {
    return sampling->repetition_penalty != 1 && sampling->repetition_penalty != 0;
}

static bool penalises_counts(const Sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
}

static bool is_active(const Sampling *sampling) {
    return penalises_repeats(sampling) || penalises_counts(sampling);
}

static void rescore(const Sampling *sampling, Past past, float *logits, bool *seen) {
    if (penalises_repeats(sampling))
        penalise_repeats(sampling, past, seen, logits);
    if (penalises_counts(sampling))
        penalise_counts(sampling, past, seen, logits);
}

static bool only_lowers(const Sampling *sampling) {
    return sampling->presence_penalty >= 0 && sampling->frequency_penalty >= 0 &&
           (!penalises_repeats(sampling) || sampling->repetition_penalty > 1);
}

const SamplerStage PENALTIES_STAGE = {
    {"penalties"}, 'e', NEEDS_ALL, is_active, .rescore = rescore, .only_lowers = only_lowers};
