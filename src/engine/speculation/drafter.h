// Whatever guesses a sequence's next tokens. A guess only saves time: a token is always the target's own draw.
#pragma once

#include "device/step.h"
#include "engine/sampling/sampler.h"

typedef struct {
    Past past;       // its last token, the anchor, is at the cursor's position
    int32_t *drafts; // where the past ends, so that each draft can join it
    const Sampling *sampling;
    int token_limit;
    Cursor cursor; // with pages that may be written as far as the drafts go
    int wanted;
    int count; // the result: up to `wanted`
} Proposal;

typedef struct Drafter {
    // The proposals that want most come first. If the device fails, the target's step says so.
    void (*draft)(struct Drafter *drafter, Proposal *proposals, int count);

    // Forgets what it has learnt from other sequences, and unless it `learns`, keeps nothing more. May be NULL.
    void (*reset)(struct Drafter *drafter, bool learns);
} Drafter;
