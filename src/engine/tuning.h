// A card's variants: chosen by the tuner at the first load, and kept in the user's cache for later ones.
#pragma once

#include "device/gpu/tuning/tuner.h"
#include "engine/hardware.h"

// Gives `hardware->driver` its variants, unless it has them: those that HERON_GPU_VARIANTS names, those that were kept,
// or else the tuner's.
bool tuning_settle(Hardware *hardware, Error *err);

// Tunes `hardware->driver` afresh, for at most so long, and keeps the result. `out` is filled in even on failure.
bool tuning_repeat(Hardware *hardware, double seconds, Tuning *out, Error *err);
