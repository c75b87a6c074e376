#pragma once

#include "model/checkpoint.h"

// If the model's drafter is a smaller model, refuses one that cannot read every token, or spells text differently.
// Added tokens may differ, as they do between generations of one family.
bool draft_vocabulary_check(const Checkpoint *model, const Tokenizer *tokenizer, Error *err);
