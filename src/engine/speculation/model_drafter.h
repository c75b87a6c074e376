// Drafts with the weights that were loaded with the target: a token in each pass, or a block in one.
#pragma once

#include "engine/speculation/drafter.h"
#include "model/model.h"

typedef struct {
    Drafter drafter;
    Model *model;
    Step *step;
    Sampler *sampler;
    int32_t mask_token;
} ModelDrafter;

// The drafter borrows every argument, and uses the step only while it drafts.
ModelDrafter model_drafter(Model *model, const Checkpoint *own, Step *step, Sampler *sampler);
