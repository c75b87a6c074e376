// What a step gave.
#pragma once

#include "base/error.h"
#include "device/selection.h"

#define NOT_FINITE_MESSAGE "the model computed values that are not finite; its weights may be damaged"

// Enough for any usual top_k, after penalties have pushed some of the best down.
enum { SELECTED_CANDIDATES = 128 };

typedef struct Outputs {
    const Selection *selections;

    // All of a pick's logits, for a draw that its best do not settle. Valid until the next call.
    const float *(*logits)(struct Outputs *outputs, int pick, Error *err);

    // Hidden states as [count, width], if the step was asked to keep them. Valid until the next call.
    const float *(*states)(struct Outputs *outputs, int first_row, int count, Error *err);
    int width;
} Outputs;
