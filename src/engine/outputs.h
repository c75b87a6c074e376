// What a step gave.
#pragma once

#include "base/error.h"
#include "device/top_logits.h"

#define NOT_FINITE_MESSAGE "the model computed values that are not finite; its weights may be damaged"

// Enough for any usual top_k, after penalties have pushed some of the best down.
enum { TOP_LOGITS = 128 };

typedef struct Outputs {
    const TopLogits *top_logits;

    // All of an output row's logits, for a draw that its best do not settle. Valid until the next call.
    const float *(*logits)(struct Outputs *outputs, int output_row, Error *err);

    const float *hidden; // [rows, width], if the step was asked to keep its hidden states
    int width;
} Outputs;
