// One repository's place in the Hugging Face cache, laid out as huggingface_hub does it:
//
//     models--OWNER--REPO/blobs/CHECKSUM           a file's bytes; only whole ones get this name
//     models--OWNER--REPO/snapshots/COMMIT/PATH    a relative link to a blob
//     models--OWNER--REPO/refs/main                the newest commit, and likewise for other revisions
//     models--OWNER--REPO/trees/COMMIT.json        every path of that commit, downloaded or not
//     .locks/models--OWNER--REPO/CHECKSUM.lock     held while a blob is written
#pragma once

#include <limits.h>

#include "hub/file_list.h"
#include "hub/observer.h"
#include "hub/settings.h"

typedef struct {
    char folder[PATH_MAX], locks[PATH_MAX];
} HubCache;

// Touches no file.
bool hub_cache_init(HubCache *cache, HubRoot which, const char *repository, Error *err);

// Writes "<folder>/<formatted>" to `out`, which holds PATH_MAX bytes.
bool hub_cache_path(const HubCache *cache, char *out, Error *err, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// Creates the folders above `path`.
bool hub_cache_make_parents(const char *path, Error *err);

// Waits for the blob's lock. Returns a descriptor, to be closed to release it, or -1.
int hub_cache_lock(const HubCache *cache, const char *checksum, const HubObserver *observer, Error *err);

// Puts a blob in a snapshot. `is_new` says that the cache did not hold it before.
bool hub_cache_link(const HubCache *cache, const char *commit, const char *path, const char *checksum, bool is_new,
                    Error *err);

// Both paths are whole. The copy appears complete or not at all.
bool hub_cache_copy(const HubCache *cache, const char *source, const char *path, Error *err);

// Appends the commit that a revision stood for when it was last pulled; nothing if it never was.
void hub_cache_read_ref(const HubCache *cache, const char *revision, Buffer *commit);
bool hub_cache_write_ref(const HubCache *cache, const char *revision, const char *commit, Error *err);

// False if no program recorded that commit's paths.
bool hub_cache_read_listing(const HubCache *cache, const char *commit, FileList *listing);
bool hub_cache_write_listing(const HubCache *cache, const char *commit, const FileList *listing, Error *err);
