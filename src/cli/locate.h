// From a MODEL argument to a path on disk.
#pragma once

#include "hub/name.h"

// A path that exists is itself. OWNER/REPO[:TAG] is taken from the Hugging Face cache with no network request if it
// is whole there; otherwise, if `download` allows, it is pulled first, with progress on standard error.
bool locate_model(const char *model, bool download, Buffer *path, Error *err);

// Whether locate_model takes it for a name on the hub.
bool locate_as_hub_name(const char *model, HubName *name);

// The rest of locate_model, for such a name.
bool locate_on_hub(const HubName *name, bool download, Buffer *path, Error *err);
