#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"

bool file_open(File *file, const char *path, Error *err) {
    *file = (File){0};
    // O_NONBLOCK, or opening a named pipe would hang before it could be refused.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return FAIL(err, ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(descriptor);
        return FAIL(err, ERROR_IO, "%s is not a regular file", path);
    }
    *file = (File){.path = strdup(path), .descriptor = descriptor, .size = (uint64_t)status.st_size};
    if (!file->path) {
        close(descriptor);
        return FAIL_MEMORY(err);
    }
    return true;
}

bool file_read_at(const File *file, uint64_t offset, void *out, size_t length, Error *err) {
    for (size_t done = 0; done < length;) {
        const ssize_t count = pread(file->descriptor, (char *)out + done, length - done, (off_t)(offset + done));
        if (count == 0)
            return FAIL(err, ERROR_BAD_FILE, "%s is truncated", file->path);
        if (count < 0 && errno != EINTR)
            return FAIL(err, ERROR_IO, "cannot read %s: %s", file->path, strerror(errno));
        if (count > 0)
            done += (size_t)count;
    }
    return true;
}

void file_close(File *file) {
    if (file->path)
        close(file->descriptor);
    free(file->path);
    *file = (File){0};
}

static bool append_contents(const File *file, size_t limit, Buffer *out, Error *err) {
    if (file->size > limit)
        return FAIL(err, ERROR_LIMIT, "%s is larger than the limit of %zu bytes", file->path, limit);
    char *bytes = buffer_extend(out, file->size);
    return bytes ? file_read_at(file, 0, bytes, file->size, err) : FAIL_MEMORY(err);
}

bool file_read_all(const char *path, size_t limit, Buffer *out, Error *err) {
    File file;
    const bool ok = file_open(&file, path, err) && append_contents(&file, limit, out, err);
    file_close(&file);
    return ok;
}

bool file_read_text(const char *path, size_t limit, Buffer *out, Error *err) {
    const size_t start = out->length;
    if (!file_read_all(path, limit, out, err))
        return false;
    const size_t mark = utf8_mark_length(out->data + start, out->length - start);
    memmove(out->data + start, out->data + start + mark, out->length - start - mark);
    buffer_truncate(out, out->length - mark);
    return true;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_join(char *out, const char *folder, const char *name, Error *err) {
    const size_t length = strlen(folder);
    const char *separator = length && folder[length - 1] == '/' ? "" : "/";
    return snprintf(out, PATH_MAX, "%s%s%s", folder, separator, name) < PATH_MAX ||
           FAIL(err, ERROR_LIMIT, "path too long: %s/%s", folder, name);
}

bool path_make_parents(const char *path, unsigned mode) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (!path_is_folder(parent) && mkdir(parent, mode) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}
