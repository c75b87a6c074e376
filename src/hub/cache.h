// One repository's place in the Hugging Face cache, laid out as huggingface_hub does it:
//
//     models--OWNER--REPO/blobs/CHECKSUM           a file's bytes; only whole ones get this name
//     models--OWNER--REPO/snapshots/COMMIT/PATH    a relative link to a blob
//     models--OWNER--REPO/refs/main                the newest commit
//     models--OWNER--REPO/trees/COMMIT.json        every path of that commit, downloaded or not
//     .locks/models--OWNER--REPO/CHECKSUM.lock     held while a blob is written
#pragma once

#include <limits.h>

#include "hub/file_list.h"
#include "hub/observer.h"

typedef struct {
    char folder[PATH_MAX], locks[PATH_MAX];
} Cache;

// Touches no file.
bool cache_init(Cache *cache, const char *repository, Error *err);

// Writes "<folder>/<formatted>" to `out`, which holds PATH_MAX bytes.
bool cache_path(const Cache *cache, char *out, Error *err, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// Creates the folders above `path`.
bool cache_make_parents(const char *path, Error *err);

// Waits for the blob's lock. Returns a descriptor, to be closed to release it, or -1.
int cache_lock(const Cache *cache, const char *checksum, const HubObserver *observer, Error *err);

bool cache_link(const Cache *cache, const char *commit, const char *path, const char *checksum, Error *err);

// Appends the commit in refs/main; nothing if there is none.
void cache_read_main(const Cache *cache, Buffer *commit);
bool cache_write_main(const Cache *cache, const char *commit, Error *err);

// False if no program recorded that commit's paths.
bool cache_read_listing(const Cache *cache, const char *commit, FileList *listing);
bool cache_write_listing(const Cache *cache, const char *commit, const FileList *listing, Error *err);
