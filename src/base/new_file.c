#include "base/new_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"

static const char *volatile named_partial;

static bool fail_with_errno(const NewFile *file, Error *err) {
    return FAIL(err, ERROR_IO, "cannot write %s: %s", file->path, strerror(errno));
}

// A link to nowhere takes the name too.
static bool refuse_existing(const NewFile *file, Error *err) {
    struct stat status;
    if (lstat(file->path, &status) == 0)
        return FAIL(err, ERROR_IO, "%s %s", file->path,
                    path_is_folder(file->path) ? "is a folder; give the name of a file to write"
                                               : "exists already; remove it or choose another name");
    const bool names_file = *file->path && file->path[strlen(file->path) - 1] != '/';
    return (errno == ENOENT && names_file) || fail_with_errno(file, err);
}

// The system removes a nameless file however the program ends. NFS and exFAT have none.
static bool open_unpublished(NewFile *file, Error *err) {
    char folder[PATH_MAX], name[64];
    snprintf(folder, sizeof folder, "%s", file->path);
    const char *parent = dirname(folder);
    file->descriptor = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor < 0 && errno == EOPNOTSUPP) {
        snprintf(name, sizeof name, "heron-%d-%lld.partial", (int)getpid(),
                 (long long)time(NULL)); // containers repeat ids
        if (!path_join(file->partial, parent, name, err))
            return false;
        named_partial = file->partial;
        file->descriptor = open(file->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        named_partial = file->descriptor < 0 ? NULL : file->partial;
    }
    return file->descriptor >= 0 || fail_with_errno(file, err);
}

bool new_file_create(NewFile *file, const char *path, uint64_t size, Error *err) {
    *file = (NewFile){.path = path};
    if (!refuse_existing(file, err) || !open_unpublished(file, err))
        return false;
    if (fallocate(file->descriptor, 0, 0, (off_t)size) == 0 ||
        (errno == EOPNOTSUPP && ftruncate(file->descriptor, (off_t)size) == 0))
        return true;
    const int cause = errno;
    new_file_close(file);
    return FAIL(err, ERROR_IO, "cannot write %s, which takes %s: %s", path, size_text(size).text, strerror(cause));
}

bool new_file_write_at(const NewFile *file, uint64_t offset, const void *data, size_t length, Error *err) {
    for (size_t done = 0; done < length;) {
        const ssize_t count =
            pwrite(file->descriptor, (const char *)data + done, length - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_with_errno(file, err);
        if (count > 0)
            done += (size_t)count;
    }
    return true;
}

void new_file_start_flush(const NewFile *file) {
    sync_file_range(file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

bool new_file_publish(NewFile *file, Error *err) {
    char nameless[32];
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", file->descriptor);
    if (fsync(file->descriptor) != 0)
        return fail_with_errno(file, err);
    return refuse_existing(file, err) &&
           ((*file->partial ? rename(file->partial, file->path)
                            : linkat(AT_FDCWD, nameless, AT_FDCWD, file->path, AT_SYMLINK_FOLLOW)) == 0 ||
            fail_with_errno(file, err));
}

void new_file_close(NewFile *file) {
    close(file->descriptor);
    if (*file->partial)
        unlink(file->partial);
    named_partial = NULL;
}

void new_file_abandon(void) {
    const char *path = named_partial;
    if (path)
        unlink(path);
}
