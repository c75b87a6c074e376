#include "hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sizes.h"
#include "hub/gguf_tags.h"
#include "hub/vet.h"

enum {
    READ_BYTES = 128 << 10,
    VETTING_STEP_BYTES = 256 << 10,
    MAX_VETTED_BYTES = 256 << 20,
    SLOW_CHECK_BYTES = 1 << 30
};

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
    const HubName *name;
    uint64_t next_vetting; // the length at which to look at a GGUF's header again; UINT64_MAX for never
} Download;

static bool path_has_size(const char *path, uint64_t size) {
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

bool file_is_intact(const char *path, const RemoteFile *file, const HubObserver *observer) {
    Download reading = {file, .path = path, .descriptor = -1};
    if (path_has_size(path, file->size))
        reading.descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (reading.descriptor < 0)
        return false;
    if (file->size >= SLOW_CHECK_BYTES)
        hub_notify(observer, "checking %s", file->path);
    Error unreadable;
    const bool intact = take_up_earlier_bytes(&reading, &unreadable) && checksum_matches(&reading.checksum);
    close(reading.descriptor);
    return intact;
}

// Nothing says how long a header is, so it is tried as the file grows.
static bool vet_so_far(Download *download, Error *err) {
    const uint64_t length = download->length, size = download->file->size;
    if (length < download->next_vetting)
        return true;
    bool settled;
    if (!vet_gguf(download->name, download->path, size, &settled, err))
        return false;
    const uint64_t later = MIN(length + MAX(length / 4, VETTING_STEP_BYTES), size);
    download->next_vetting = settled || length > MAX_VETTED_BYTES ? UINT64_MAX : later;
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
    return vet_so_far(download, err);
}

// A body that is ended by closing the connection can stop early and still look complete to HTTP.
static bool fetch_rest(Download *download, Remote *remote, Error *err) {
    while (download->length < download->file->size) {
        const uint64_t before = download->length;
        report(download);
        if (!remote_fetch(remote, download->file, before, receive, download, err))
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
        if (!vet_so_far(download, err) || !fetch_rest(download, remote, err))
            return false;
        if (checksum_matches(&download->checksum))
            return true;
        hub_notify(download->observer, "the earlier part of %s was damaged; starting again", download->file->path);
    }
    const bool fetched = start_again(download, err) && fetch_rest(download, remote, err);
    if (fetched && checksum_matches(&download->checksum))
        return true;
    if (fetched)
        error_set(err, ERROR_BAD_FILE, "the download does not match its checksum, and was discarded");
    if (err->code != ERROR_IO && err->code != ERROR_MEMORY)
        unlink(download->path);
    return false;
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

bool blob_download(const HubCache *cache, Remote *remote, const RemoteFile *file, bool *is_new, Error *err) {
    BlobPaths paths;
    if (!find_paths(cache, file, &paths, err))
        return false;
    const int lock = hub_cache_lock(cache, file->checksum, remote->observer, err);
    if (lock < 0)
        return false;
    Download download = {file, remote->observer, paths.partial, .name = remote->name,
                         .next_vetting = gguf_tags_is_gguf(file->path) ? 1 : UINT64_MAX};
    *is_new = !path_exists(paths.whole);
    const bool is_intact = file_is_intact(paths.whole, file, remote->observer);
    if (!is_intact && !*is_new)
        hub_notify(remote->observer, "the cached copy of %s is damaged; fetching it again", file->path);
    const bool ok = is_intact || download_locked(&paths, remote, &download, err);
    close(lock);
    return ok || FAIL_IN(err, "%s", file->path);
}
