// Downloading one file's bytes into the cache: locked, resumed and checked.
#pragma once

#include "hub/cache.h"
#include "hub/remote.h"

// The bytes that are still to be fetched, counting what an earlier attempt left.
uint64_t blob_missing_bytes(const HubCache *cache, const RemoteFile *file);

// Fetches nothing if the blob is there and intact. A GGUF is given up as soon as its header shows that heron cannot run
// it. A failure keeps what arrived, unless that was wrong or useless.
bool blob_download(const HubCache *cache, Remote *remote, const RemoteFile *file, bool *is_new, Error *err);

// Whether `path` holds that file's bytes, by reading them all.
bool file_is_intact(const char *path, const RemoteFile *file, const HubObserver *observer);
