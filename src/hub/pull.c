#include "hub/pull.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "hub/blob.h"
#include "hub/gguf_tags.h"
#include "hub/lookup.h"
#include "hub/select.h"
#include "hub/settings.h"
#include "hub/vet.h"

typedef struct {
    const HubName *name;
    const HubObserver *observer;
    HubCache cache;
    Buffer earlier_commit; // of the last pull, if there was one
    Remote remote;
    FileList listing;
    Selection selection;
    RemoteFile *wanted; // the selected files that are still to be put in the snapshot
    size_t wanted_count, wanted_capacity;
} Pull;

// Asks the hub about the selected files from `first` on.
static bool describe(Pull *pull, size_t first, Error *err) {
    const FileList *files = &pull->selection.files;
    if (!ARRAY_RESERVE(pull->wanted, pull->wanted_capacity, files->count + 1))
        return FAIL_MEMORY(err);
    pull->wanted_count = 0;
    for (size_t i = first; i < files->count; i++)
        if (!remote_describe(&pull->remote, files->paths[i], &pull->wanted[pull->wanted_count++], err))
            return false;
    return true;
}

static bool snapshot_path(const Pull *pull, const char *commit, const char *file, char *out, Error *err) {
    return hub_cache_path(&pull->cache, out, err, "snapshots/%s%s%s", commit, *file ? "/" : "", file);
}

static bool vet_cached(const Pull *pull, const RemoteFile *file, const char *path, Error *err) {
    bool settled;
    return !gguf_tags_is_gguf(file->path) || vet_gguf(pull->name, path, file->size, &settled, err) ||
           FAIL_IN(err, "%s", file->path);
}

static bool drop_intact(Pull *pull, Error *err) {
    size_t kept = 0;
    for (size_t i = 0; i < pull->wanted_count; i++) {
        const RemoteFile file = pull->wanted[i];
        char link[PATH_MAX];
        if (!snapshot_path(pull, pull->remote.commit, file.path, link, err))
            return false;
        if (!file_is_intact(link, &file, pull->observer))
            pull->wanted[kept++] = file;
        else if (!vet_cached(pull, &file, link, err))
            return false;
    }
    pull->wanted_count = kept;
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

// Where there are no links there are no blobs either, and a file that has not changed is in the last snapshot.
static bool find_unchanged(const Pull *pull, const RemoteFile *file, char *out) {
    struct stat status;
    Error too_long;
    return pull->earlier_commit.length && snapshot_path(pull, pull->earlier_commit.data, file->path, out, &too_long) &&
           lstat(out, &status) == 0 && S_ISREG(status.st_mode) && file_is_intact(out, file, pull->observer);
}

static bool put_in_snapshot(Pull *pull, const RemoteFile *file, Error *err) {
    char path[PATH_MAX], unchanged[PATH_MAX];
    bool is_new;
    if (!snapshot_path(pull, pull->remote.commit, file->path, path, err))
        return false;
    if (find_unchanged(pull, file, unchanged))
        return hub_cache_copy(&pull->cache, unchanged, path, err);
    return blob_download(&pull->cache, &pull->remote, file, &is_new, err) &&
           hub_cache_link(&pull->cache, pull->remote.commit, file->path, file->checksum, is_new, err) &&
           (is_new || vet_cached(pull, file, path, err));
}

// Another program may have fetched every file and recorded nothing. Its cache need not be writable.
static void record_listing_if_missing(const Pull *pull) {
    FileList recorded = {0};
    Error read_only;
    if (!hub_cache_read_listing(&pull->cache, pull->remote.commit, &recorded))
        hub_cache_write_listing(&pull->cache, pull->remote.commit, &pull->listing, &read_only);
    file_list_free(&recorded);
}

// The listing is recorded before any file appears, so that an interrupted download is never taken for a whole one.
static bool download_wanted(Pull *pull, Error *err) {
    if (!drop_intact(pull, err))
        return false;
    if (!pull->wanted_count)
        record_listing_if_missing(pull);
    else if (!check_space(pull, err) ||
             !hub_cache_write_listing(&pull->cache, pull->remote.commit, &pull->listing, err))
        return false;
    for (size_t i = 0; i < pull->wanted_count; i++)
        if (!put_in_snapshot(pull, &pull->wanted[i], err))
            return false;
    return true;
}

static bool download_weights(Pull *pull, const char *snapshot, Error *err) {
    const size_t first = pull->selection.files.count;
    return vet_folder(pull->name, snapshot, err) && select_weights(&pull->listing, snapshot, &pull->selection, err) &&
           describe(pull, first, err) && download_wanted(pull, err);
}

static bool download(Pull *pull, Buffer *path, Error *err) {
    const Selection *selection = &pull->selection;
    char place[PATH_MAX];
    hub_cache_read_ref(&pull->cache, pull->name->revision, &pull->earlier_commit);
    if (!snapshot_path(pull, pull->remote.commit, selection->is_folder ? "" : selection->files.paths[0], place, err) ||
        !download_wanted(pull, err) || (selection->is_folder && !download_weights(pull, place, err)) ||
        !hub_cache_write_ref(&pull->cache, pull->name->revision, pull->remote.commit, err))
        return false;
    buffer_append_string(path, place);
    return !path->failed || FAIL_MEMORY(err);
}

static bool plan(Pull *pull, Error *err) {
    const HubName *name = pull->name;
    return hub_cache_init(&pull->cache, ROOT_FOR_DOWNLOADS, name->repository, err) &&
           remote_open(&pull->remote, name, pull->observer, err) && remote_list(&pull->remote, &pull->listing, err) &&
           select_files(&pull->listing, name, &pull->selection, err) && describe(pull, 0, err);
}

// For when the hub cannot be asked.
static bool seems_absent(const HubName *name) {
    Buffer path = {0};
    HubName model = *name;
    model.part = HUB_MODEL;
    const bool absent = name->part != HUB_MODEL && !hub_is_listed(name) && hub_lookup(&model, &path);
    buffer_free(&path);
    return absent;
}

static bool pull_online(const HubName *name, const HubObserver *observer, Buffer *path, Error *err) {
    Pull pull = {name, .observer = observer};
    bool ok = plan(&pull, err);
    if (ok) {
        ok = !pull.selection.files.count || download(&pull, path, err);
    } else if (err->code != ERROR_INVALID && (hub_lookup(name, path) || seems_absent(name))) {
        hub_notify(observer, "%s; using the cached copy", err->message);
        ok = true;
    }
    free(pull.wanted);
    buffer_free(&pull.earlier_commit);
    file_list_free(&pull.selection.files);
    file_list_free(&pull.listing);
    remote_close(&pull.remote);
    return ok;
}

bool hub_pull(const HubName *name, const HubObserver *observer, Buffer *path, Error *err) {
    if (hub_is_offline())
        return hub_lookup(name, path) || seems_absent(name) ||
               FAIL(err, ERROR_IO, "%s%s%s%s is not in the cache, and HF_HUB_OFFLINE forbids a download",
                    name->part == HUB_MODEL ? "" : "a drafter from ", name->repository, name->tag[0] ? ":" : "",
                    name->tag);
    return pull_online(name, observer, path, err) || FAIL_IN(err, "%s", name->repository);
}
