// What a step gave for its picks.
#pragma once

#include "base/error.h"
#include "device/selection.h"

// Enough for any usual top_k, after penalties have pushed some of the best down.
enum { SELECTED_CANDIDATES = 128 };

typedef struct Outputs {
    const Selection *selections;

    // All of a pick's logits, for a draw that its best do not settle. Valid until the next call.
    const float *(*logits)(struct Outputs *outputs, int pick, Error *err);
} Outputs;
