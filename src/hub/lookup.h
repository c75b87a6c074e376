// Finding a whole model or drafter in the cache, with no request and no write.
#pragma once

#include "base/buffer.h"
#include "hub/name.h"

// Appends the path of the model's folder or GGUF file. False, with nothing appended, unless every file is there.
bool hub_lookup(const HubName *name, Buffer *path);

// Whether the repository had it when it was last pulled, whether or not it was fetched.
bool hub_is_listed(const HubName *name);
