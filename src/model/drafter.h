// Pairs a model with a drafter.
#pragma once

#include "model/checkpoint.h"

// Refuses a drafter that was not made for a model of this shape. Whether a smaller model's tokens mean the same is for
// whoever has the tokenizers to check.
bool drafter_check(const Checkpoint *model, Checkpoint *drafter, Error *err);

// Likewise, and the model takes the drafter whatever the result.
bool drafter_attach(Checkpoint *model, Checkpoint *drafter, Error *err);

// For people: "MTP", "DFlash", "DFlash2" or "a smaller model".
const char *drafter_kind_name(const Checkpoint *drafter);
