// Chooses a token from a row of logits.
#pragma once

#include <stdint.h>

// The filters act in this order: temperature, top_k, top_p, min_p.
typedef struct {
    float temperature; // 0 takes the best token
    int top_k;         // 0 keeps all
    float top_p;       // 1 keeps all
    float min_p;       // 0 keeps all
    uint64_t seed;
} Sampling;

typedef struct {
    float logit;
    int32_t token;
} Candidate;

// Draws the token at `position` from the first `count` logits, or returns -1 if one of them is not finite. `scratch`
// has room for `count` candidates.
//
// The draw is the largest of logit / temperature + Gumbel noise, and the noise depends only on the seed, the position
// and the token. A seed therefore gives the same text however the steps were cut.
int32_t sample_token(const Sampling *sampling, const float *logits, int count, int position, Candidate *scratch);
