// Bringing a model's newest version from the hub into the cache.
#pragma once

#include "base/buffer.h"
#include "hub/name.h"
#include "hub/observer.h"

// Appends the path of the folder or GGUF file, or nothing for a drafter that the repository lacks. Files that are in
// the cache are checked, and mended. If the hub cannot be asked, a cached copy will do.
bool hub_pull(const HubName *name, const HubObserver *observer, Buffer *path, Error *err);
