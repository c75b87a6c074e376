// Files. Every error names the path.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

// A regular file, open for reading from any number of threads.
typedef struct {
    char *path; // NULL when closed
    int descriptor;
    uint64_t size;
} File;

bool file_open(File *file, const char *path, Error *err);
bool file_read_at(const File *file, uint64_t offset, void *out, size_t length, Error *err);
void file_close(File *file); // also takes a zeroed File

// Appends the file's bytes to `out`; a file above `limit` bytes is refused.
bool file_read_all(const char *path, size_t limit, Buffer *out, Error *err);
// Likewise, without the byte order mark that some editors put first.
bool file_read_text(const char *path, size_t limit, Buffer *out, Error *err);

// Both follow links.
bool path_exists(const char *path);
bool path_is_folder(const char *path);

// Writes "<folder>/<name>" to `out`, which holds PATH_MAX bytes.
bool path_join(char *out, const char *folder, const char *name, Error *err);

// Creates the folders above `path` that do not exist. False leaves the cause in errno.
bool path_make_parents(const char *path, unsigned mode);
