// A stage of the sampler. Each is one file here and a line in stages.c, and its settings are members of Sampling.
#pragma once

#include "engine/sampling/sampler.h"

// The tokens that the stages so far have left, in no order.
typedef struct {
    Candidate *items;
    int count;      // at least 1
    Candidate best; // of the items
    float scale;    // the temperature so far, which their scores have yet to be divided by
    float rest;     // tokens that are not among the items may be left too, with scores up to this; or -INFINITY
} CandidateSet;

// How much of a row of logits a stage must see. Only a row's best 128 come from the device unasked, and the sampler
// fetches the rest if a stage that needs more runs before another has cut the set down to those.
typedef enum {
    NEEDS_BEST, // the best suffice: a token's fate depends only on those that rank before it, and the first stays first
    NEEDS_MASS, // every token with any probability, though the first stays first
    NEEDS_ALL,  // every token, since any may end up first
} StageNeeds;

// What the stages so far say, before any has run, about the tokens that can matter.
typedef struct {
    float scale;     // their temperature
    int limit;       // only so many of the best matter, or 0
    float reach;     // and only those within this of the best logit
    bool needs_tail; // one of them depends on tokens that a later limit would remove
} StageBounds;

typedef struct {
    const char *names[3]; // llama.cpp's, the usual one first
    char letter;
    StageNeeds needs;
    bool (*is_active)(const Sampling *sampling); // NULL for a stage that heron lacks

    // A stage either filters or rescores. A filter keeps at least one token, and keeps `best` and `rest` true.
    void (*filter)(const Sampling *sampling, Past past, CandidateSet *set);
    void (*narrow)(const Sampling *sampling, StageBounds *bounds); // for a filter that knows them; may be NULL

    // Changes logits by token id. Those of tokens that are not candidates hold stale values, which may be changed too.
    // `seen` has a flag for each token to work with, all false before and after.
    void (*rescore)(const Sampling *sampling, Past past, float *logits, bool *seen);
    bool (*only_lowers)(const Sampling *sampling); // if so, and no filter comes first, the best logits still suffice

    // For a stage that heron lacks: the parameter that would turn it on, and the JSON value that does not.
    const char *lacked_switch, *lacked_off;
} SamplerStage;

// Ends with NULL.
extern const SamplerStage *const SAMPLER_STAGES[];

// NULL if none has that letter.
const SamplerStage *sampler_stage(char letter);

// Ties go to the lower id.
static inline bool ranks_before(Candidate a, Candidate b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

// The log of a score's probability over the best one's.
static inline float log_odds(const CandidateSet *set, float score) {
    return (score - set->best.score) / set->scale;
}

// Keeps the fewest best tokens that hold `share` of the probability, and at most `limit`.
void candidates_keep_best(CandidateSet *set, int limit, float share);
