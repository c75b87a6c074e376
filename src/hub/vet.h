// Refusing a model that heron cannot run before its weights are fetched. A file that cannot be parsed is left for the
// checksum and the loader to judge.
#pragma once

#include <stdint.h>

#include "hub/name.h"

// `path` holds the start of a GGUF of `size` bytes. `*settled` is false while its header cannot be read.
bool vet_gguf(const HubName *name, const char *path, uint64_t size, bool *settled, Error *err);

// `folder` holds all but the weights.
bool vet_folder(const HubName *name, const char *folder, Error *err);
