#include "hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 128 << 10 };

typedef struct {
    char whole[PATH_MAX], partial[PATH_MAX];
} BlobPaths;

// The partial file. Its checksum is taken as it grows, so that tens of gigabytes are not read a second time.
typedef struct {
    const RemoteFile *file;
    const HubObserver *observer;
    const char *path;
    int descriptor;
    uint64_t length;
    Checksum checksum;
} Download;

bool path_has_size(const char *path, uint64_t size) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size == size;
}

static bool find_paths(const HubCache *cache, const RemoteFile *file, BlobPaths *paths, Error *err) {
    return hub_cache_path(cache, paths->whole, err, "blobs/%s", file->checksum) &&
           hub_cache_path(cache, paths->partial, err, "blobs/%s.incomplete", file->checksum);
}

uint64_t blob_missing_bytes(const HubCache *cache, const RemoteFile *file) {
    BlobPaths paths;
    Error too_long; // the download reports it
    struct stat partial;
    if (!find_paths(cache, file, &paths, &too_long) || path_has_size(paths.whole, file->size))
        return 0;
    const bool begun = stat(paths.partial, &partial) == 0 && (uint64_t)partial.st_size <= file->size;
    return file->size - (begun ? (uint64_t)partial.st_size : 0);
}

static bool fail_to_write(const Download *download, Error *err) {
    return FAIL(err, ERROR_IO, "cannot write %s: %s", download->path, strerror(errno));
}

static void report(const Download *download) {
    const HubObserver *observer = download->observer;
    observer->progress(observer->context, download->file->path, download->length, download->file->size);
}

static bool start_again(Download *download, Error *err) {
    download->length = 0;
    checksum_start(&download->checksum, download->file->checksum, download->file->size);
    return ftruncate(download->descriptor, 0) == 0 || fail_to_write(download, err);
}

static bool take_up_earlier_bytes(Download *download, Error *err) {
    char bytes[READ_BYTES];
    checksum_start(&download->checksum, download->file->checksum, download->file->size);
    for (ssize_t count; (count = read(download->descriptor, bytes, sizeof bytes)) != 0;) {
        if (count < 0)
            return FAIL(err, ERROR_IO, "cannot read %s: %s", download->path, strerror(errno));
        checksum_add(&download->checksum, bytes, (size_t)count);
        download->length += (uint64_t)count;
    }
    return true;
}

static bool receive(void *context, uint64_t offset, const char *data, size_t length, Error *err) {
    Download *download = context;
    if (offset != download->length && !start_again(download, err))
        return false;
    if (length > download->file->size - download->length)
        return FAIL(err, ERROR_IO, "the server sent more than the file's %" PRIu64 " bytes", download->file->size);
    for (size_t done = 0; done < length;) {
        const ssize_t count = pwrite(download->descriptor, data + done, length - done, (off_t)(offset + done));
        if (count < 0)
            return fail_to_write(download, err);
        done += (size_t)count;
    }
    checksum_add(&download->checksum, data, length);
    download->length += length;
    report(download);
    return true;
}

// A body that is ended by closing the connection can stop early and still look complete to HTTP.
static bool fetch_rest(Download *download, Remote *remote, Error *err) {
    while (download->length < download->file->size) {
        const uint64_t before = download->length;
        report(download);
        if (!remote_fetch(remote, download->file->path, before, receive, download, err))
            return false;
        if (download->length <= before)
            return FAIL(err, ERROR_IO, "the server sent only %" PRIu64 " of the file's %" PRIu64 " bytes",
                        download->length, download->file->size);
    }
    return true;
}

static bool complete(Download *download, Remote *remote, Error *err) {
    if (!take_up_earlier_bytes(download, err))
        return false;
    if (download->length) {
        if (!fetch_rest(download, remote, err))
            return false;
        if (checksum_matches(&download->checksum))
            return true;
        hub_notify(download->observer, "the earlier part of %s was damaged; starting again", download->file->path);
    }
    if (!start_again(download, err) || !fetch_rest(download, remote, err))
        return false;
    if (checksum_matches(&download->checksum))
        return true;
    unlink(download->path);
    return FAIL(err, ERROR_BAD_FILE, "the download does not match its checksum, and was discarded");
}

static bool download_locked(const BlobPaths *paths, Remote *remote, Download *download, Error *err) {
    if (!hub_cache_make_parents(paths->partial, err))
        return false;
    download->descriptor = open(paths->partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (download->descriptor < 0)
        return fail_to_write(download, err);
    // Without the sync, a power cut could leave the final name on bytes that never reached the disk.
    const bool ok = complete(download, remote, err) &&
                    ((fsync(download->descriptor) == 0 && rename(paths->partial, paths->whole) == 0) ||
                     fail_to_write(download, err));
    close(download->descriptor);
    return ok;
}

bool blob_download(const HubCache *cache, Remote *remote, const RemoteFile *file, const HubObserver *observer,
                   Error *err) {
    BlobPaths paths;
    if (!find_paths(cache, file, &paths, err))
        return false;
    if (path_has_size(paths.whole, file->size))
        return true;
    const int lock = hub_cache_lock(cache, file->checksum, observer, err);
    if (lock < 0)
        return false;
    Download download = {.file = file, .observer = observer, .path = paths.partial};
    // Whoever held the lock before may have finished it.
    const bool ok = path_has_size(paths.whole, file->size) || download_locked(&paths, remote, &download, err);
    close(lock);
    return ok || FAIL_IN(err, "%s", file->path);
}
