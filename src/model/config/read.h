#pragma once

#include "model/checkpoint.h"

// Chooses a zeroed checkpoint's family, and fills in all that its configuration says. A folder's errors name the faulty
// file.
bool read_configuration(Checkpoint *checkpoint, OutlineSource source, const ConfigOverrides *overrides, Error *err);
