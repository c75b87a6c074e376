#include "engine/cache/offload.h"

#include <stdlib.h>
#include <string.h>

enum { NONE = -1, BUCKETS = 1 << 14 };

// A block's entry is kept apart from its key, so that a search for the lowest rank reads little memory.
typedef struct {
    Rank rank;
    uint64_t file_bytes; // 0 when it is not on disk
    int place;           // in host memory, or NONE
    int next;            // in its bucket, or among the unused
    bool refused;        // the disk did not take it, and flushing must not try it for ever
} Entry;

struct Offload {
    OffloadOptions options;
    size_t block_bytes;
    Entry *entries;
    BlockKey *keys;
    int entry_count, unused;
    int buckets[BUCKETS]; // by the hash of what precedes a key's page, so that siblings are together

    uint8_t *host;  // places are filled in order, and one that falls free takes the last one's block
    int *occupants; // the entry at each place
    int host_count;
    uint8_t *staging; // one block, between the disk and the device
    uint64_t disk_bytes, disk_limit;
    int disk_count;
};

static size_t entry_capacity(int host_blocks, bool has_disk) {
    return (size_t)host_blocks + (has_disk ? MAX_TIER_BLOCKS : 0) + 1;
}

uint64_t offload_overhead_bytes(size_t block_bytes, int host_blocks, bool has_disk) {
    return sizeof(Offload) + entry_capacity(host_blocks, has_disk) * (sizeof(Entry) + sizeof(BlockKey) + sizeof(int)) +
           (has_disk ? block_bytes : 0);
}

static int *bucket_of(Offload *offload, const BlockKey *key) {
    return &offload->buckets[(key->before.bytes[0] << 8 | key->before.bytes[1]) % BUCKETS];
}

static uint8_t *block_at(const Offload *offload, int place) {
    return offload->host + place * offload->block_bytes;
}

static int add_entry(Offload *offload, const BlockKey *key, Rank rank) {
    ASSUME(offload->keys);
    const int index = offload->unused == NONE ? offload->entry_count++ : offload->unused;
    if (index == offload->unused)
        offload->unused = offload->entries[index].next;
    offload->keys[index] = *key;
    offload->entries[index] = (Entry){.rank = rank, .place = NONE, .next = *bucket_of(offload, key)};
    *bucket_of(offload, key) = index;
    return index;
}

static void drop_if_nowhere(Offload *offload, int index) {
    Entry *entry = &offload->entries[index];
    if (entry->place != NONE || entry->file_bytes)
        return;
    int *link = bucket_of(offload, &offload->keys[index]);
    while (*link != index)
        link = &offload->entries[*link].next;
    *link = entry->next;
    entry->next = offload->unused;
    offload->unused = index;
}

static void leave_disk(Offload *offload, int index) {
    Entry *entry = &offload->entries[index];
    if (entry->file_bytes) {
        disk_remove(offload->options.disk, offload->options.kind, &offload->keys[index]);
        offload->disk_bytes -= entry->file_bytes;
        offload->disk_count--;
        entry->file_bytes = 0;
    }
    drop_if_nowhere(offload, index);
}

static double value_of(const Offload *offload, int index) {
    return rank_value(offload->entries[index].rank, *offload->options.now);
}

// The entry of least value in a tier, or NONE if the tier is empty.
static int lowest_in(const Offload *offload, OffloadTier tier) {
    int lowest = NONE;
    for (int i = 0; i < offload->entry_count; i++)
        if ((tier == TIER_HOST ? offload->entries[i].place != NONE : offload->entries[i].file_bytes != 0) &&
            (lowest == NONE || value_of(offload, i) < value_of(offload, lowest)))
            lowest = i;
    return lowest;
}

static bool make_disk_room(Offload *offload, int index) {
    const uint64_t bytes = disk_file_bytes(offload->block_bytes);
    if (bytes > offload->disk_limit)
        return false;
    while (offload->disk_bytes + bytes > offload->disk_limit || offload->disk_count == MAX_TIER_BLOCKS) {
        const int lowest = lowest_in(offload, TIER_DISK);
        if (value_of(offload, lowest) >= value_of(offload, index)) // equals would take turns for ever
            return false;
        leave_disk(offload, lowest);
    }
    return true;
}

static void note_file(Offload *offload, int index, uint64_t file_bytes) {
    offload->entries[index].file_bytes = file_bytes;
    offload->disk_bytes += file_bytes;
    offload->disk_count++;
}

// Writes an entry's file: from host memory if the block is there, and otherwise from the device.
static void copy_to_disk(Offload *offload, int index, int device_index) {
    const OffloadOptions *options = &offload->options;
    Entry *entry = &offload->entries[index];
    if (entry->file_bytes)
        return;
    entry->refused = true;
    if (!make_disk_room(offload, index))
        return;
    if (entry->place == NONE &&
        !options->storage->save(options->storage, options->kind, device_index, offload->staging))
        return;
    const void *block = entry->place == NONE ? offload->staging : block_at(offload, entry->place);
    entry->refused = !disk_write(options->disk, options->kind, &offload->keys[index], entry->rank.worth, block,
                                 offload->block_bytes);
    if (!entry->refused)
        note_file(offload, index, disk_file_bytes(offload->block_bytes));
}

// A place in host memory for an entry: a free one, or that of a lower entry, which moves down to the disk; or NONE.
static int take_place(Offload *offload, int index) {
    if (offload->host_count < offload->options.host_blocks)
        return offload->host_count++;
    const int lowest = lowest_in(offload, TIER_HOST);
    if (lowest == NONE || value_of(offload, lowest) > value_of(offload, index))
        return NONE;
    copy_to_disk(offload, lowest, NONE);
    const int place = offload->entries[lowest].place;
    offload->entries[lowest].place = NONE;
    drop_if_nowhere(offload, lowest);
    return place;
}

void offload_remove(Offload *offload, const BlockKey *found) {
    const int index = (int)(found - offload->keys), place = offload->entries[index].place;
    if (place != NONE) {
        const int last = --offload->host_count;
        memmove(block_at(offload, place), block_at(offload, last), offload->block_bytes);
        offload->occupants[place] = offload->occupants[last];
        offload->entries[offload->occupants[place]].place = place;
        offload->entries[index].place = NONE;
    }
    leave_disk(offload, index);
}

void offload_clear(Offload *offload, OwnerTag owner) {
    for (int place = offload->host_count - 1; place >= 0; place--) // from the last, so that only blocks which stay move
        if (block_key_belongs_to(&offload->keys[offload->occupants[place]], owner))
            offload_remove(offload, &offload->keys[offload->occupants[place]]);
    for (int index = 0; index < offload->entry_count; index++)
        if (offload->entries[index].file_bytes && block_key_belongs_to(&offload->keys[index], owner))
            leave_disk(offload, index);
}

const BlockKey *offload_find(Offload *offload, const BlockKey *wanted, int *served) {
    const BlockKey *best = NULL;
    *served = 0;
    for (int i = *bucket_of(offload, wanted); i != NONE; i = offload->entries[i].next) {
        const BlockKey *key = &offload->keys[i];
        const int shared = block_key_shared(key, wanted);
        if (shared > *served && (offload->options.kind != BLOCK_STATE || shared == key->count)) {
            *served = shared;
            best = key;
        }
    }
    return best;
}

void offload_put(Offload *offload, const BlockKey *key, Rank rank, int device_index, OffloadTier tier) {
    const OffloadOptions *options = &offload->options;
    if (!offload->block_bytes)
        return;
    int served;
    const BlockKey *found = offload_find(offload, key, &served);
    if (served == key->count) {
        const int index = (int)(found - offload->keys);
        Entry *entry = &offload->entries[index];
        if (options->kind != BLOCK_WINDOW_PAGE)
            entry->rank = (Rank){rank.worth, MAX(rank.used, entry->rank.used)};
        else if (rank_value(rank, *options->now) > value_of(offload, index)) // the best snapshot that needs it counts
            entry->rank = rank;
        if (tier == TIER_DISK)
            copy_to_disk(offload, index, device_index);
        return;
    }
    if (found && options->kind != BLOCK_STATE && served == found->count) // the page has grown since
        offload_remove(offload, found);

    const int index = add_entry(offload, key, rank), place = tier == TIER_HOST ? take_place(offload, index) : NONE;
    if (place == NONE) {
        copy_to_disk(offload, index, device_index);
        drop_if_nowhere(offload, index);
        return;
    }
    offload->entries[index].place = place;
    offload->occupants[place] = index;
    if (!options->storage->save(options->storage, options->kind, device_index, block_at(offload, place)))
        offload_remove(offload, &offload->keys[index]);
}

bool offload_flush_one(Offload *offload) {
    int best = NONE;
    for (int place = 0; place < offload->host_count; place++) {
        const int index = offload->occupants[place];
        const Entry *entry = &offload->entries[index];
        if (!entry->file_bytes && !entry->refused &&
            (best == NONE || value_of(offload, index) > value_of(offload, best)))
            best = index;
    }
    if (best != NONE)
        copy_to_disk(offload, best, NONE);
    return best != NONE;
}

void offload_touch(Offload *offload, const BlockKey *found) {
    offload->entries[found - offload->keys].rank.used = *offload->options.now;
}

const void *offload_read(Offload *offload, const BlockKey *found) {
    const Entry *entry = &offload->entries[found - offload->keys];
    offload_touch(offload, found);
    if (entry->place != NONE)
        return block_at(offload, entry->place);
    if (disk_read(offload->options.disk, offload->options.kind, found, offload->staging, offload->block_bytes))
        return offload->staging;
    offload_remove(offload, found);
    return NULL;
}

// Files from before this start count as equally old. Another model's never match, and so only grow older.
static void adopt_file(void *user, const BlockKey *key, double worth, uint64_t file_bytes) {
    Offload *offload = user;
    if (offload->disk_count < MAX_TIER_BLOCKS)
        note_file(offload, add_entry(offload, key, (Rank){worth, 0}), file_bytes);
    else
        disk_remove(offload->options.disk, offload->options.kind, key);
}

void offload_limit_disk(Offload *offload, uint64_t bytes) {
    offload->disk_limit = bytes;
    while (offload->disk_bytes > bytes)
        leave_disk(offload, lowest_in(offload, TIER_DISK));
}

Offload *offload_new(const OffloadOptions *options) {
    Offload *offload = calloc(1, sizeof *offload);
    if (!offload)
        return NULL;
    const size_t capacity = entry_capacity(options->host_blocks, options->disk);
    offload->options = *options;
    offload->block_bytes = options->storage->bytes[options->kind];
    offload->unused = NONE;
    memset(offload->buckets, NONE, sizeof offload->buckets);
    offload->entries = calloc(capacity, sizeof *offload->entries);
    offload->keys = calloc(capacity, sizeof *offload->keys);
    offload->occupants = calloc(capacity, sizeof *offload->occupants);
    offload->host = malloc(offload->block_bytes * (options->host_blocks + !!options->disk) + 1);
    if (!offload->entries || !offload->keys || !offload->occupants || !offload->host) {
        offload_free(offload);
        return NULL;
    }
    offload->staging = block_at(offload, options->host_blocks);
    if (options->disk)
        disk_list(options->disk, options->kind, adopt_file, offload);
    return offload;
}

void offload_free(Offload *offload) {
    if (!offload)
        return;
    free(offload->entries);
    free(offload->keys);
    free(offload->occupants);
    free(offload->host);
    free(offload);
}

uint64_t offload_host_bytes(const Offload *offload) {
    return offload->host_count * offload->block_bytes;
}

uint64_t offload_disk_bytes(const Offload *offload) {
    return offload->disk_bytes;
}
