#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "hub/checksum.h"

// heron keeps its listing under a name of its own: with one under theirs, huggingface_hub refuses to use a snapshot
// offline unless it holds every file of the repository.
#define OWN_LISTING "trees/%s.heron.json"
#define SHARED_LISTING "trees/%s.json"

enum { MAX_REF_BYTES = 256, COPY_BYTES = 1 << 30 };

bool hub_cache_init(HubCache *cache, HubRoot which, const char *repository, Error *err) {
    char name[NAME_MAX + 1], locks[PATH_MAX];
    const int owner_length = (int)strcspn(repository, "/");
    snprintf(name, sizeof name, "models--%.*s--%s", owner_length, repository, repository + owner_length + 1);
    Buffer root = {0};
    const bool ok = hub_cache_root(which, &root, err) && path_join(cache->folder, root.data, name, err) &&
                    path_join(locks, root.data, ".locks", err) && path_join(cache->locks, locks, name, err);
    buffer_free(&root);
    return ok;
}

bool hub_cache_path(const HubCache *cache, char *out, Error *err, const char *format, ...) {
    char name[PATH_MAX]; // if this cuts it, the joined path is too long as well
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    return path_join(out, cache->folder, name, err);
}

static bool fail_to_create(const char *path, Error *err) {
    if (errno != EACCES && errno != EROFS)
        return FAIL(err, ERROR_IO, "cannot create %s: %s", path, strerror(errno));
    return FAIL(err, ERROR_IO, "cannot create %s: %s; set %s to a folder that you can write to", path, strerror(errno),
                hub_variable("LLAMA_CACHE") ? "LLAMA_CACHE" : "HF_HUB_CACHE");
}

bool hub_cache_make_parents(const char *path, Error *err) {
    return path_make_parents(path, 0777) || fail_to_create(path, err);
}

int hub_cache_lock(const HubCache *cache, const char *checksum, const HubObserver *observer, Error *err) {
    char name[NAME_MAX + 1], path[PATH_MAX];
    snprintf(name, sizeof name, "%s.lock", checksum);
    if (!path_join(path, cache->locks, name, err) || !hub_cache_make_parents(path, err))
        return -1;
    const int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        (void)fail_to_create(path, err);
        return -1;
    }
    int result = flock(descriptor, LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
        hub_notify(observer, "waiting for another program that is downloading the same file");
        result = flock(descriptor, LOCK_EX);
    }
    // Some network file systems have no locks, and a lone download needs none.
    if (result == 0 || errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP)
        return descriptor;
    error_set(err, ERROR_IO, "cannot lock %s: %s", path, strerror(errno));
    close(descriptor);
    return -1;
}

// Whatever is replaced is first made under such a name and then renamed, so that readers never see half of it. The
// name is random because containers that share a cache also share process ids.
static bool temporary_path(const HubCache *cache, char *out, Error *err) {
    unsigned long long noise;
    if (getentropy(&noise, sizeof noise) != 0)
        return FAIL(err, ERROR_IO, "cannot get random bytes: %s", strerror(errno));
    return hub_cache_path(cache, out, err, "%016llx.tmp", noise);
}

static bool put_in_place(bool made, const char *temporary, const char *path, Error *err) {
    if (made && rename(temporary, path) == 0)
        return true;
    (void)fail_to_create(path, err);
    unlink(temporary);
    return false;
}

static bool replace_file(const HubCache *cache, const char *path, const char *text, Error *err) {
    char temporary[PATH_MAX];
    if (!hub_cache_make_parents(path, err) || !temporary_path(cache, temporary, err))
        return false;
    FILE *stream = fopen(temporary, "wxe");
    const bool written = stream && fputs(text, stream) >= 0;
    const bool closed = stream && fclose(stream) == 0;
    return put_in_place(written && closed, temporary, path, err);
}

bool hub_cache_copy(const HubCache *cache, const char *source, const char *path, Error *err) {
    char temporary[PATH_MAX];
    File from;
    if (!hub_cache_make_parents(path, err) || !temporary_path(cache, temporary, err) || !file_open(&from, source, err))
        return false;
    const int to = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    ssize_t count = to < 0 ? -1 : 1;
    while (count > 0)
        count = sendfile(to, from.descriptor, NULL, COPY_BYTES);
    const bool ok = put_in_place(count == 0 && fsync(to) == 0, temporary, path, err);
    if (to >= 0)
        close(to);
    file_close(&from);
    return ok;
}

// File systems with no links, such as exFAT and Windows shares, refuse one in many ways. A new blob then moves, as in
// huggingface_hub, but other snapshots may link to an older one.
bool hub_cache_link(const HubCache *cache, const char *commit, const char *path, const char *checksum, bool is_new,
                    Error *err) {
    char link[PATH_MAX], blob[PATH_MAX], temporary[PATH_MAX];
    if (!hub_cache_path(cache, link, err, "snapshots/%s/%s", commit, path) || !hub_cache_make_parents(link, err) ||
        !hub_cache_path(cache, blob, err, "blobs/%s", checksum) || !temporary_path(cache, temporary, err))
        return false;
    Buffer target = {0};
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        buffer_append_string(&target, "../");
    buffer_printf(&target, "../../blobs/%s", checksum);
    const bool ok = target.failed                          ? FAIL_MEMORY(err)
                    : symlink(target.data, temporary) == 0 ? put_in_place(true, temporary, link, err)
                    : is_new                               ? rename(blob, link) == 0 || fail_to_create(link, err)
                                                           : hub_cache_copy(cache, blob, link, err);
    buffer_free(&target);
    return ok;
}

void hub_cache_read_ref(const HubCache *cache, const char *revision, Buffer *commit) {
    char path[PATH_MAX];
    Error absent;
    if (checksum_has_digits(slice_of(revision), SHA1_DIGITS)) {
        buffer_append_string(commit, revision);
        return;
    }
    const bool ok = hub_cache_path(cache, path, &absent, "refs/%s", revision) &&
                    file_read_all(path, MAX_REF_BYTES, commit, &absent);
    buffer_truncate(commit, ok ? strcspn(buffer_string(commit), " \r\n") : 0);
}

bool hub_cache_write_ref(const HubCache *cache, const char *revision, const char *commit, Error *err) {
    Buffer current = {0};
    hub_cache_read_ref(cache, revision, &current);
    const bool unchanged = strcmp(buffer_string(&current), commit) == 0; // a read-only cache can be up to date
    buffer_free(&current);
    char path[PATH_MAX];
    return unchanged ||
           (hub_cache_path(cache, path, err, "refs/%s", revision) && replace_file(cache, path, commit, err));
}

static bool add_keys(json_object *files, FileList *listing, Error *err) {
    if (!json_object_is_type(files, json_type_object))
        return false;
    json_object_object_foreach (files, path, details) {
        (void)details;
        if (!file_list_add(listing, slice_of(path), err))
            return false;
    }
    file_list_sort(listing);
    return true;
}

static bool read_listing_file(const char *path, FileList *listing, Error *err) {
    json_object *root = json_read_file(path, err);
    const bool ok = add_keys(json_member(root, "files"), listing, err);
    json_object_put(root);
    if (!ok)
        file_list_free(listing);
    return ok;
}

bool hub_cache_read_listing(const HubCache *cache, const char *commit, FileList *listing) {
    char path[PATH_MAX];
    Error absent;
    return (hub_cache_path(cache, path, &absent, OWN_LISTING, commit) && read_listing_file(path, listing, &absent)) ||
           (hub_cache_path(cache, path, &absent, SHARED_LISTING, commit) && read_listing_file(path, listing, &absent));
}

bool hub_cache_write_listing(const HubCache *cache, const char *commit, const FileList *listing, Error *err) {
    char path[PATH_MAX];
    if (!hub_cache_path(cache, path, err, OWN_LISTING, commit))
        return false;
    json_object *files = json_object_new_object();
    bool ok = files;
    for (size_t i = 0; ok && i < listing->count; i++)
        ok = json_add(files, listing->paths[i], NULL);
    Buffer text = {.failed = !ok};
    buffer_append_string(&text, "{\"files\": ");
    json_write(files, &text);
    buffer_append_string(&text, "}\n");
    ok = text.failed ? FAIL_MEMORY(err) : replace_file(cache, path, text.data, err);
    buffer_free(&text);
    json_object_put(files);
    return ok;
}
