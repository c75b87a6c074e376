#pragma once

#include "engine/cache/block_table.h"
#include "engine/hardware.h"
#include "engine/memory/plan.h"
#include "model/checkpoint.h"

// A hash of everything that the bits of K, V and recurrent state depend on, but the tokens: the weights, the model's
// settings, this build, and the devices.
bool identity_hash(const Checkpoint *checkpoint, const Hardware *hardware, const MemoryPlan *plan, PrefixHash *out,
                   Error *err);

// Appends bytes that differ between any two builds.
bool identity_of_build(Buffer *out, Error *err);
