#include "hub/pull.h"

#include <stdlib.h>
#include <sys/statvfs.h>

#include "hub/blob.h"
#include "hub/lookup.h"
#include "hub/select.h"
#include "hub/settings.h"

typedef struct {
    const HubObserver *observer;
    HubCache cache;
    Remote remote;
    FileList listing;
    Selection selection;
    RemoteFile *wanted; // the selected files that the snapshot lacks
    size_t wanted_count, wanted_capacity;
} Pull;

// Asks the hub about the selected files from `first` on.
static bool find_wanted(Pull *pull, size_t first, Error *err) {
    for (size_t i = first; i < pull->selection.files.count; i++) {
        char link[PATH_MAX];
        if (!ARRAY_RESERVE(pull->wanted, pull->wanted_capacity, pull->wanted_count + 1))
            return FAIL_MEMORY(err);
        RemoteFile *file = &pull->wanted[pull->wanted_count];
        if (!remote_describe(&pull->remote, pull->selection.files.paths[i], file, err) ||
            !hub_cache_path(&pull->cache, link, err, "snapshots/%s/%s", pull->remote.commit, file->path))
            return false;
        pull->wanted_count += !path_has_size(link, file->size);
    }
    return true;
}

static bool check_space(const Pull *pull, Error *err) {
    char blobs[PATH_MAX];
    if (!hub_cache_path(&pull->cache, blobs, err, "blobs/") || !hub_cache_make_parents(blobs, err))
        return false;
    struct statvfs disk;
    if (statvfs(blobs, &disk) != 0 || !disk.f_blocks) // some file systems do not say
        return true;
    double needed = 0;
    for (size_t i = 0; i < pull->wanted_count; i++)
        needed += (double)blob_missing_bytes(&pull->cache, &pull->wanted[i]);
    const double available = (double)disk.f_bavail * (double)disk.f_frsize;
    return needed <= available ||
           FAIL(err, ERROR_IO, "not enough disk space: the download needs %.2f GB, and %s has %.2f GB free",
                needed / 1e9, pull->cache.folder, available / 1e9);
}

// The listing is recorded before any file appears, so that an interrupted download is never taken for a whole one.
static bool download_wanted(Pull *pull, Error *err) {
    const HubCache *cache = &pull->cache;
    const char *commit = pull->remote.commit;
    if (pull->wanted_count && !(check_space(pull, err) && hub_cache_write_listing(cache, commit, &pull->listing, err)))
        return false;
    for (size_t i = 0; i < pull->wanted_count; i++) {
        const RemoteFile *file = &pull->wanted[i];
        if (!blob_download(cache, &pull->remote, file, pull->observer, err) ||
            !hub_cache_link(cache, commit, file->path, file->checksum, err))
            return false;
    }
    pull->wanted_count = 0;
    return true;
}

static bool download_shards(Pull *pull, Error *err) {
    char index[PATH_MAX];
    const size_t first = pull->selection.files.count;
    return hub_cache_path(&pull->cache, index, err, "snapshots/%s/" HUB_SHARD_INDEX, pull->remote.commit) &&
           select_shards(&pull->listing, index, &pull->selection, err) && find_wanted(pull, first, err) &&
           download_wanted(pull, err);
}

static bool download(Pull *pull, Buffer *path, Error *err) {
    if (!download_wanted(pull, err) || (pull->selection.is_sharded && !download_shards(pull, err)) ||
        !hub_cache_write_main(&pull->cache, pull->remote.commit, err))
        return false;
    buffer_printf(path, "%s/snapshots/%s", pull->cache.folder, pull->remote.commit);
    if (!pull->selection.is_folder)
        buffer_printf(path, "/%s", pull->selection.files.paths[0]);
    return !path->failed || FAIL_MEMORY(err);
}

static bool plan(Pull *pull, const HubName *name, Error *err) {
    return hub_cache_init(&pull->cache, name->repository, err) &&
           remote_open(&pull->remote, name->repository, pull->observer, err) &&
           remote_list(&pull->remote, &pull->listing, err) &&
           select_model(&pull->listing, name->tag, &pull->selection, err) && find_wanted(pull, 0, err);
}

static bool pull_online(const HubName *name, const HubObserver *observer, Buffer *path, Error *err) {
    Pull pull = {.observer = observer};
    bool ok = plan(&pull, name, err);
    if (ok) {
        ok = download(&pull, path, err);
    } else if (err->code != ERROR_INVALID && hub_lookup(name, path)) {
        hub_notify(observer, "%s; using the cached copy", err->message);
        ok = true;
    }
    free(pull.wanted);
    file_list_free(&pull.selection.files);
    file_list_free(&pull.listing);
    remote_close(&pull.remote);
    return ok;
}

bool hub_pull(const HubName *name, const HubObserver *observer, Buffer *path, Error *err) {
    if (hub_is_offline())
        return hub_lookup(name, path) ||
               FAIL(err, ERROR_IO, "%s%s%s is not in the cache, and HF_HUB_OFFLINE forbids a download",
                    name->repository, name->tag[0] ? ":" : "", name->tag);
    return pull_online(name, observer, path, err) || FAIL_IN(err, "%s", name->repository);
}
