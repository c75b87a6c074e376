#pragma once

#include "device/gpu/choose.h"
#include "heron.h"

// Names the GPU that a backend runs on; for the CPU, `gpu` is empty. A NULL backend is the best one.
heron_status backend_find(const char *backend, char gpu[GPU_LABEL_SIZE], heron_error *error);
