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
