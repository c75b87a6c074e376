// Bringing a model's newest version from the hub into the cache.
#pragma once

#include "base/buffer.h"
#include "hub/name.h"
#include "hub/observer.h"

// Appends the path of the model's folder or GGUF file. If the hub cannot be asked, a cached copy will do.
bool hub_pull(const HubName *name, const HubObserver *observer, Buffer *path, Error *err);
