// The sets of points that the IQ1, IQ2 and IQ3 types choose runs of weights from.
#pragma once

#include <stdint.h>

// A point has a byte for each weight, the first lowest, which says which of the type's magnitudes it has.
typedef struct {
    uint64_t iq1[2048], iq2_xxs[256], iq2_xs[512], iq2_s[1024]; // 8 weights, of 3 levels
    uint64_t iq3_xxs[256], iq3_s[512];                          // 4 weights, of 8 levels
} Grids;

const Grids *grids(void);
