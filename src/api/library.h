// What the library's files share about models and backends.
#pragma once

#include "base/error.h"
#include "device/gpu/choose.h"
#include "heron.h"
#include "model/overrides.h"
#include "runtime/instance.h"

struct heron_model {
    Instance *instance;
    heron_model_info info;
};

// Names the GPU that a backend runs on; for the CPU, `gpu` is empty. A NULL backend is the best one.
heron_status backend_find(const char *backend, char gpu[GPU_LABEL_SIZE], heron_error *error);

// Fills in what a model's headers say, and zeroes the rest.
bool inspect_model(const char *path, const ConfigOverrides *overrides, heron_model_info *info, Error *err);
