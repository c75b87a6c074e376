// The cache's files: one for each block, in a private folder that one process has at a time.
// Nothing is synced. A file appears under its name only when it is written out, and a checksum catches the rest.
#pragma once

#include "base/error.h"
#include "engine/cache/block_table.h"
#include "engine/cache/storage.h"

typedef struct Disk Disk;

// Uses a folder of its own inside `parent`, and makes both if need be.
Disk *disk_open(const char *parent, Error *err);
void disk_close(Disk *disk);

// What a block takes as a file.
uint64_t disk_file_bytes(size_t block_bytes);
uint64_t disk_free_bytes(const Disk *disk);

// Visits every file of a kind, those of other models too, and removes any whose header is damaged.
typedef void DiskVisitor(void *user, const BlockKey *key, double worth, uint64_t file_bytes);
void disk_list(Disk *disk, BlockKind kind, DiskVisitor *visit, void *user);

// The cache is disposable, so writing and reading only log a failure, and leave no file behind.
bool disk_write(Disk *disk, BlockKind kind, const BlockKey *key, double worth, const void *block, size_t size);
bool disk_read(Disk *disk, BlockKind kind, const BlockKey *key, void *block, size_t size);
void disk_remove(Disk *disk, BlockKind kind, const BlockKey *key);
