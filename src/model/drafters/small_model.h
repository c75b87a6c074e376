// A smaller model as a drafter. It runs each of its target's steps too, but a row at a time that would cost much even
// while nothing is drafted. Steps that only go on by a token are therefore put off and joined, until anything else
// needs its pages or states.
#pragma once

#include "model/loaded.h"

void small_model_follow(Model *target, const Step *step);

// Catches up, and makes each span's state go on in a spare one.
void small_model_ready_draft(Model *target, Step *step, int pass);
