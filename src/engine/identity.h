#pragma once

#include "engine/cache/block_table.h"
#include "engine/hardware.h"
#include "engine/memory/plan.h"
#include "model/checkpoint.h"

// A key for everything that the bits of K, V and GDN state depend on, but the tokens: the weights, the model's
// settings, this build, and the devices.
bool identity_hash(const Checkpoint *checkpoint, const Hardware *hardware, const MemoryPlan *plan, PrefixHash *out,
                   Error *err);
