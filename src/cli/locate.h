// From a MODEL argument to a path on disk.
#pragma once

#include "engine/options.h"
#include "hub/name.h"

// A path that exists is itself. OWNER/REPO[:TAG] is taken from the Hugging Face cache with no network request if it
// is whole there; otherwise, if `download` allows, it is pulled first, with progress on standard error.
bool locate_model(const char *model, bool download, Buffer *path, Error *err);

// Whether locate_model takes `model` for a name on the hub.
bool locate_as_hub_name(const char *model, HubName *name);

// locate_model for a name that is known to be on the hub.
bool locate_on_hub(const HubName *name, bool download, Buffer *path, Error *err);

// Starts zeroed. `drafter` stays empty if there is none.
typedef struct {
    Buffer model, drafter;
} ModelPaths;

// Finds or downloads a model and its drafter. The drafter in `options` then points into `paths`.
bool locate_with_drafter(const char *model, bool download, SpeculationOptions *options, ModelPaths *paths, Error *err);

// Downloads the newest of a model and its drafter, whatever the cache holds.
bool pull_with_drafter(const HubName *name, SpeculationOptions *options, ModelPaths *paths, Error *err);

void model_paths_free(ModelPaths *paths);
