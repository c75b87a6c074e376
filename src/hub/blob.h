// Downloading one file's bytes into the cache: locked, resumed and checked.
#pragma once

#include "hub/cache.h"
#include "hub/remote.h"

// The bytes that are still to be fetched, counting what an earlier attempt left.
uint64_t blob_missing_bytes(const HubCache *cache, const RemoteFile *file);

// Does nothing if the blob is there. A failure keeps what arrived, unless that was wrong.
bool blob_download(const HubCache *cache, Remote *remote, const RemoteFile *file, const HubObserver *observer,
                   Error *err);

// Follows links.
bool path_has_size(const char *path, uint64_t size);
