// What the device still holds of the last sequence, so that a conversation's next turn computes only what is new.
// K and V can be cut back to any length. GDN state cannot, and is known at two points: the end, and one snapshot.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "device/step.h"

enum { LIVE_SLOT, SNAPSHOT_SLOT, HISTORY_SLOTS };

typedef struct {
    bool recurrent;      // the model has GDN layers
    int32_t *tokens;     // as many as the context
    int length;          // tokens that have been computed
    int snapshot_length; // 0 for none
    int slot;            // holds the state after `length` tokens; NO_SLOT when there are none
} History;

// Cuts the history back to the longest start of `prompt` that need not be computed again, always leaving out the last
// token, whose logits are wanted.
void history_rewind(History *history, const int32_t *prompt, int prompt_length);

void history_clear(History *history);
