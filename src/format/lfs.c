#include "format/lfs.h"

#include <string.h>

#include "base/sizes.h"

bool lfs_open_content(File *file, const char *path, Error *err) {
    static const char SIGNATURE[] = "version https://git-lfs";
    char start[sizeof SIGNATURE] = "";
    if (!file_open(file, path, err) || !file_read_at(file, 0, start, MIN(file->size, sizeof start - 1), err))
        return false;
    return strcmp(start, SIGNATURE) != 0 ||
           FAIL(err, ERROR_BAD_FILE, "%s is a Git LFS pointer, not the file itself; run 'git lfs pull' in its folder",
                path);
}
