// An offload store: the blocks of one kind that have left the device. Its tiers are host memory, and below that the
// disk.
#pragma once

#include "engine/cache/disk.h"

// What decides which block leaves a tier. Time is counted in requests.
typedef struct {
    double worth; // among blocks of one kind, in proportion to the prefill that keeping it is expected to save
    int64_t used;
} Rank;

static inline double rank_value(Rank rank, int64_t now) {
    return rank.worth / (double)(now - rank.used + 4);
}

enum { MAX_TIER_BLOCKS = 32768 }; // of one kind

typedef struct {
    Storage *storage;
    BlockKind kind;
    const int64_t *now;
    int host_blocks;
    Disk *disk; // or NULL
} OffloadOptions;

typedef struct Offload Offload;

// Takes stock of what the disk holds, and writes nothing to it until it is given a limit. NULL when out of memory.
Offload *offload_new(const OffloadOptions *options);
void offload_free(Offload *offload);
void offload_limit_disk(Offload *offload, uint64_t bytes);

// What an offload store takes in host memory beside its blocks.
uint64_t offload_overhead_bytes(size_t block_bytes, int host_blocks, bool has_disk);

uint64_t offload_host_bytes(const Offload *offload);
uint64_t offload_disk_bytes(const Offload *offload);

typedef enum { TIER_HOST, TIER_DISK } OffloadTier;

// Copies a block of the device into a tier or a lower one, unless all that is there ranks higher.
void offload_put(Offload *offload, const BlockKey *key, Rank rank, int index, OffloadTier tier);

// Copies one block that is only in host memory to disk, best first. False when none is left.
bool offload_flush_one(Offload *offload);

// The block that serves most of the key's page, and in `*served` for how many tokens; NULL if there is none. A page
// serves as far as it agrees, and a recurrent state only if all of it does. The result lasts until the offload store
// next changes.
const BlockKey *offload_find(Offload *offload, const BlockKey *wanted, int *served);

// Counts what offload_find returned as just used, so that the evictions which make room for it do not push it out.
void offload_touch(Offload *offload, const BlockKey *found);

// The bytes of what offload_find returned, valid until the offload store next changes. NULL, and it is gone, if it is
// damaged.
const void *offload_read(Offload *offload, const BlockKey *found);
void offload_remove(Offload *offload, const BlockKey *found);

// Drops the owner's blocks from both tiers. With EVERY_OWNER, the files of other models go too.
void offload_clear(Offload *offload, OwnerTag owner);
