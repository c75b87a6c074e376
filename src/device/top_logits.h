// The best of a row of logits: all that usually has to reach the host.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    float score; // a logit, or a log-probability
    int32_t token;
} Candidate;

enum { MAX_CANDIDATES = 256 };

typedef struct {
    int32_t count;                  // 0 if a logit is not finite
    float log_total;                // the log of the sum of exp(logit), if that was asked for
    Candidate best[MAX_CANDIDATES]; // best first; ties go to the lower id
} TopLogits;

// Finds the best logits on the host. `wanted` is from 1 to MAX_CANDIDATES.
void top_logits_make(const float *logits, int count, int wanted, bool with_total, TopLogits *out);
