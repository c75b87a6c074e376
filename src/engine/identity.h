#pragma once

#include "engine/cache/trail.h"
#include "engine/hardware.h"
#include "engine/plan.h"
#include "model/checkpoint.h"

// A key for everything that the bits of K, V and GDN state depend on, but the tokens: the weights, the model's
// settings, this build, and the devices.
bool identity_key(const Checkpoint *checkpoint, const Hardware *hardware, const MemoryPlan *plan, PrefixKey *out,
                  Error *err);
