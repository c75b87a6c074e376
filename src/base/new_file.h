// A file that appears whole or not at all, and never in place of another. Every error names the path.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const char *path; // the caller's
    int descriptor;
    char partial[PATH_MAX]; // its name meanwhile, on a file system that has no nameless files; otherwise empty
} NewFile;

// Reserves the space, so that a full disk is met at once. On success, close the file whatever follows.
bool new_file_create(NewFile *file, const char *path, uint64_t size, Error *err);

// Safe from several threads.
bool new_file_write_at(const NewFile *file, uint64_t offset, const void *data, size_t length, Error *err);

// Sets the disk to work on what has been written, so that publishing waits less.
void new_file_start_flush(const NewFile *file);

// Waits for the disk, and gives the file its name.
bool new_file_publish(NewFile *file, Error *err);

// A file that was not published is gone.
void new_file_close(NewFile *file);

// For a signal handler that is about to end the program: clears away the file that was last created, if it is open.
void new_file_abandon(void);
