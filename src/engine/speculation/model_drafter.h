// Drafts with the MTP head, DFlash drafter or smaller model that was loaded with the target.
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

// It borrows everything, and uses the step only while it drafts.
ModelDrafter model_drafter(Model *model, const Checkpoint *own, Step *step, Sampler *sampler);
