// Tells one set of weights from another without reading them all. Any write moves a file's ctime, which no program can
// put back; the samples tell files apart where the times do not, as in an image whose times are all alike.
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "format/files.h"

enum { SAMPLES = 16, SAMPLE_BYTES = 4096 };

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static bool append_file(const File *file, Buffer *out, Error *err) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return FAIL(err, ERROR_IO, "cannot examine %s: %s", file->path, strerror(errno));
    const uint64_t size = (uint64_t)status.st_size, length = MIN(size, SAMPLE_BYTES);
    const uint64_t facts[] = {size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
    buffer_append(out, facts, sizeof facts);
    for (int i = 0; i < SAMPLES; i++) {
        char *sample = buffer_extend(out, length);
        if (!sample)
            return FAIL_MEMORY(err);
        if (!file_read_at(file, (size - length) * i / (SAMPLES - 1), sample, length, err))
            return false;
    }
    return true;
}

bool files_fingerprint(const CheckpointFiles *files, Buffer *out, Error *err) {
    bool ok = true;
    for (int i = 0; ok && i < files->part_count; i++)
        ok = append_file(gguf_file(files->parts[i]), out, err);
    for (int i = 0; ok && i < files->shard_count; i++)
        ok = append_file(&files->shards[i], out, err);
    return ok;
}
