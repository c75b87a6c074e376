// From a MODEL argument to a path on disk.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// A path that exists is itself. OWNER/REPO[:TAG] is taken from the Hugging Face cache with no network request if it
// is whole there; otherwise, if `download` allows, it is pulled first, with progress on standard error.
bool locate_model(const char *model, bool download, Buffer *path, Error *err);
