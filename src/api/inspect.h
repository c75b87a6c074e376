#pragma once

#include "base/error.h"
#include "heron.h"
#include "model/overrides.h"

// Fills in what a model's headers say, and zeroes the rest.
bool inspect_model(const char *path, const ConfigOverrides *overrides, heron_model_info *info, Error *err);
