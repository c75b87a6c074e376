// The prefix cache: pages and snapshots on the device, and the offload tiers below them. It touches no tensor.
#pragma once

#include "engine/cache/snapshots.h"
#include "engine/cache/tree.h"

typedef struct {
    int device_blocks[BLOCK_KINDS], host_blocks[BLOCK_KINDS];
    int window;         // the tokens that a sliding layer sees, or 0
    bool keeps_nothing; // no sequence finds what another has computed
    const char *folder; // for the disk tier, or NULL
    uint64_t disk_bytes;
    PrefixHash root; // stands for the weights, the build and the device
} CacheOptions;

typedef struct {
    Storage *storage;
    PrefixHash root;
    int64_t now;
    Tree tree;
    WindowPool windows;
    Snapshots snapshots;
    Offload *offloads[BLOCK_KINDS];
    Disk *disk;
    int64_t persisted_lead; // bytes of pages offered to the disk, less those of snapshots
} Cache;

// The cache must not move afterwards. Close it whatever the result.
bool cache_open(Cache *cache, const CacheOptions *options, Storage *storage, Error *err);
void cache_close(Cache *cache);

// A running sequence's hold on the cache.
typedef struct {
    BlockTable table;
    Cursor cursor;      // the sequence owns the state that this writes, and is a user of the one that it reads
    bool starts_afresh; // the sequence resumes at 0, though it shares the pages that are there
} Lease;

// Sets the cursor at the start of the table, with no state.
void lease_rewind(Lease *lease);

typedef struct {
    int length;    // tokens that need not be computed. The last always must, for its logits.
    int matched;   // tokens whose K and V are known; more than `length` when no snapshot is there
    bool diverged; // a cached sequence goes on differently after the matched tokens
} Match;

// Lets the block table hold what the device has of it, and says how far any tier would take it.
Match cache_match(Cache *cache, BlockTable *table);

// Brings the longest match to the device, and sets the cursor. `tip` is the sequence's own MARK_TIP. Returns false, to
// be called again after the next step, when `*budget` bytes have been copied, or no state or window can be had.
bool cache_resume(Cache *cache, Lease *lease, int tip, int64_t *budget, Match *match);

// Lets the table hold window pages for its positions up to `end`, as far as there are any. Returns how far that is.
int cache_extend_window(Cache *cache, BlockTable *table, int end);

// Notes that a span has run, which read the given state. The window moves on to the cursor.
void cache_commit(Cache *cache, Lease *lease, int read_state);

// Ends the lease, and keeps what was computed. The cursor's position is 0 afterwards.
void cache_release(Cache *cache, Lease *lease);

// Ends the lease, and makes sure that nothing from `position` on, or that came before and is in doubt, is used again.
void cache_discard(Cache *cache, Lease *lease, int position);

// Between steps, drops from every tier all of the owner's blocks that no running sequence holds. The zeroed Owner
// stands for everyone.
void cache_flush(Cache *cache, const Owner *owner);

// Offers one more block to the disk. False when none is left, or there is no disk.
bool cache_persist_one(Cache *cache);
