// The short text files that a clone made without Git LFS holds in place of large ones.
#pragma once

#include "base/error.h"
#include "base/file.h"

// file_open, but a pointer is refused. Close the file whatever the result.
bool lfs_open_content(File *file, const char *path, Error *err);
