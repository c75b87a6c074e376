// Finding a model together with its drafter, which may lie beside it in a repository on the hub.
#pragma once

#include "engine/options.h"
#include "hub/name.h"

// Starts zeroed. `drafter` stays empty if there is none.
typedef struct {
    Buffer model, drafter;
} ModelPaths;

// As locate_model does. The drafter in `options` then points into `paths`.
bool locate_with_drafter(const char *model, bool download, SpeculationOptions *options, ModelPaths *paths, Error *err);

// Likewise, but the newest of both, whatever the cache holds.
bool pull_with_drafter(const HubName *name, SpeculationOptions *options, ModelPaths *paths, Error *err);

void model_paths_free(ModelPaths *paths);
