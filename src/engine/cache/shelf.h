// Pages or snapshots that have left the device: in host memory first, and from there on disk.
#pragma once

#include "engine/cache/disk.h"

// What decides who leaves, in every tier. Time is counted in requests.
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
} ShelfOptions;

typedef struct Shelf Shelf;

// Takes stock of what the disk holds, and writes nothing to it until it is given a limit. NULL when out of memory.
Shelf *shelf_new(const ShelfOptions *options);
void shelf_free(Shelf *shelf);
void shelf_limit_disk(Shelf *shelf, uint64_t bytes);

// What a shelf takes in host memory beside its blocks.
uint64_t shelf_overhead_bytes(size_t block_bytes, int host_blocks, bool has_disk);

uint64_t shelf_host_bytes(const Shelf *shelf);
uint64_t shelf_disk_bytes(const Shelf *shelf);

typedef enum { TIER_HOST, TIER_DISK } Tier;

// Copies a block of the device into a tier or a lower one, unless all that is there ranks higher.
void shelf_put(Shelf *shelf, const Label *label, Rank rank, int index, Tier tier);

// Copies one block that is only in host memory to disk, best first. False when none is left.
bool shelf_flush_one(Shelf *shelf);

// The block that serves most of the label's page, and in `*served` for how many tokens; NULL if there is none. A page
// serves as far as it agrees, and a snapshot only if all of it does. The result lasts until the shelf next changes.
const Label *shelf_find(Shelf *shelf, const Label *wanted, int *served);

// The bytes of what shelf_find returned, valid until the shelf next changes. NULL, and it is gone, if it is damaged.
const void *shelf_read(Shelf *shelf, const Label *found);
void shelf_remove(Shelf *shelf, const Label *found);

// Drops the owner's blocks from both tiers. With EVERY_OWNER, the files of other models go too.
void shelf_clear(Shelf *shelf, OwnerTag owner);
