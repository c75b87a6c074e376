// A card's variants: chosen by the tuner at the first load, and kept in the user's cache for later ones.
#pragma once

#include "device/gpu/tuning/tuner.h"
#include "engine/hardware.h"

// Gives `hardware->driver` its variants, unless it has them: those that HERON_GPU_VARIANTS names, those that were kept,
// or else the tuner's.
bool tuning_settle(Hardware *hardware, Error *err);

// Tunes `hardware->driver` afresh, and keeps the result. Dropped variants stay so, since one may have lost the card.
// `out` is filled in even on failure.
bool tuning_repeat(Hardware *hardware, Tuning *out, Error *err);
