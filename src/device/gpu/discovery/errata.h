// Runtimes, kernels and firmware that are known to fail with some GPU.
#pragma once

#include "device/gpu/discovery/survey.h"

// Appends a line for each known fault that this card meets, with the fix.
void errata_list(const Card *card, Buffer *out);

// Why this runtime's graphs are not to be used, by HERON_GPU_GRAPHS or by its release; or NULL.
const char *errata_against_graphs(const Runtime *runtime);
