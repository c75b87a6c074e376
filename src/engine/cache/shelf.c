#include "engine/cache/shelf.h"

#include <stdlib.h>
#include <string.h>

enum { NONE = -1, BUCKETS = 1 << 14 };

// Apart from its label, so that a search for the lowest rank reads little memory.
typedef struct {
    Rank rank;
    uint64_t file_bytes; // 0 when it is not on disk
    int place;           // in host memory, or NONE
    int next;            // in its bucket, or among the unused
    bool refused;        // by the disk, so that flushing does not try it for ever
} Entry;

struct Shelf {
    ShelfOptions options;
    size_t block_bytes;
    Entry *entries;
    Label *labels;
    int entry_count, unused;
    int buckets[BUCKETS]; // by the key before the label's page, so that siblings are together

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

uint64_t shelf_overhead_bytes(size_t block_bytes, int host_blocks, bool has_disk) {
    return sizeof(Shelf) + entry_capacity(host_blocks, has_disk) * (sizeof(Entry) + sizeof(Label) + sizeof(int)) +
           (has_disk ? block_bytes : 0);
}

static int *bucket_of(Shelf *shelf, const Label *label) {
    return &shelf->buckets[(label->before.bytes[0] << 8 | label->before.bytes[1]) % BUCKETS];
}

static uint8_t *block_at(const Shelf *shelf, int place) {
    return shelf->host + place * shelf->block_bytes;
}

static int add_entry(Shelf *shelf, const Label *label, Rank rank) {
    ASSUME(shelf->labels);
    const int index = shelf->unused == NONE ? shelf->entry_count++ : shelf->unused;
    if (index == shelf->unused)
        shelf->unused = shelf->entries[index].next;
    shelf->labels[index] = *label;
    shelf->entries[index] = (Entry){.rank = rank, .place = NONE, .next = *bucket_of(shelf, label)};
    *bucket_of(shelf, label) = index;
    return index;
}

static void drop_if_nowhere(Shelf *shelf, int index) {
    Entry *entry = &shelf->entries[index];
    if (entry->place != NONE || entry->file_bytes)
        return;
    int *link = bucket_of(shelf, &shelf->labels[index]);
    while (*link != index)
        link = &shelf->entries[*link].next;
    *link = entry->next;
    entry->next = shelf->unused;
    shelf->unused = index;
}

static void leave_disk(Shelf *shelf, int index) {
    Entry *entry = &shelf->entries[index];
    if (entry->file_bytes) {
        disk_remove(shelf->options.disk, shelf->options.kind, &shelf->labels[index]);
        shelf->disk_bytes -= entry->file_bytes;
        shelf->disk_count--;
        entry->file_bytes = 0;
    }
    drop_if_nowhere(shelf, index);
}

static double value_of(const Shelf *shelf, int index) {
    return rank_value(shelf->entries[index].rank, *shelf->options.now);
}

// NONE if the tier is empty.
static int lowest_in(const Shelf *shelf, Tier tier) {
    int lowest = NONE;
    for (int i = 0; i < shelf->entry_count; i++)
        if ((tier == TIER_HOST ? shelf->entries[i].place != NONE : shelf->entries[i].file_bytes != 0) &&
            (lowest == NONE || value_of(shelf, i) < value_of(shelf, lowest)))
            lowest = i;
    return lowest;
}

static bool make_disk_room(Shelf *shelf, int index) {
    const uint64_t bytes = disk_file_bytes(shelf->block_bytes);
    if (bytes > shelf->disk_limit)
        return false;
    while (shelf->disk_bytes + bytes > shelf->disk_limit || shelf->disk_count == MAX_TIER_BLOCKS) {
        const int lowest = lowest_in(shelf, TIER_DISK);
        if (value_of(shelf, lowest) >= value_of(shelf, index)) // equals would take turns for ever
            return false;
        leave_disk(shelf, lowest);
    }
    return true;
}

static void note_file(Shelf *shelf, int index, uint64_t file_bytes) {
    shelf->entries[index].file_bytes = file_bytes;
    shelf->disk_bytes += file_bytes;
    shelf->disk_count++;
}

// From host memory if it is there, and otherwise from the device's block.
static void copy_to_disk(Shelf *shelf, int index, int device_index) {
    const ShelfOptions *options = &shelf->options;
    Entry *entry = &shelf->entries[index];
    if (entry->file_bytes)
        return;
    entry->refused = true;
    if (!make_disk_room(shelf, index))
        return;
    if (entry->place == NONE && !options->storage->save(options->storage, options->kind, device_index, shelf->staging))
        return;
    const void *block = entry->place == NONE ? shelf->staging : block_at(shelf, entry->place);
    entry->refused =
        !disk_write(options->disk, options->kind, &shelf->labels[index], entry->rank.worth, block, shelf->block_bytes);
    if (!entry->refused)
        note_file(shelf, index, disk_file_bytes(shelf->block_bytes));
}

// A free place, or that of a lower entry, which moves down to the disk; or NONE.
static int take_place(Shelf *shelf, int index) {
    if (shelf->host_count < shelf->options.host_blocks)
        return shelf->host_count++;
    const int lowest = lowest_in(shelf, TIER_HOST);
    if (lowest == NONE || value_of(shelf, lowest) > value_of(shelf, index))
        return NONE;
    copy_to_disk(shelf, lowest, NONE);
    const int place = shelf->entries[lowest].place;
    shelf->entries[lowest].place = NONE;
    drop_if_nowhere(shelf, lowest);
    return place;
}

void shelf_remove(Shelf *shelf, const Label *found) {
    const int index = (int)(found - shelf->labels), place = shelf->entries[index].place;
    if (place != NONE) {
        const int last = --shelf->host_count;
        memmove(block_at(shelf, place), block_at(shelf, last), shelf->block_bytes);
        shelf->occupants[place] = shelf->occupants[last];
        shelf->entries[shelf->occupants[place]].place = place;
        shelf->entries[index].place = NONE;
    }
    leave_disk(shelf, index);
}

void shelf_clear(Shelf *shelf, OwnerTag owner) {
    for (int place = shelf->host_count - 1; place >= 0; place--) // from the last, so that only blocks which stay move
        if (label_belongs_to(&shelf->labels[shelf->occupants[place]], owner))
            shelf_remove(shelf, &shelf->labels[shelf->occupants[place]]);
    for (int index = 0; index < shelf->entry_count; index++)
        if (shelf->entries[index].file_bytes && label_belongs_to(&shelf->labels[index], owner))
            leave_disk(shelf, index);
}

const Label *shelf_find(Shelf *shelf, const Label *wanted, int *served) {
    const Label *best = NULL;
    *served = 0;
    for (int i = *bucket_of(shelf, wanted); i != NONE; i = shelf->entries[i].next) {
        const Label *label = &shelf->labels[i];
        const int shared = label_shared(label, wanted);
        if (shared > *served && (shelf->options.kind == BLOCK_PAGE || shared == label->count)) {
            *served = shared;
            best = label;
        }
    }
    return best;
}

void shelf_put(Shelf *shelf, const Label *label, Rank rank, int device_index, Tier tier) {
    const ShelfOptions *options = &shelf->options;
    int served;
    const Label *found = shelf_find(shelf, label, &served);
    if (served == label->count) {
        const int index = (int)(found - shelf->labels);
        Entry *entry = &shelf->entries[index];
        entry->rank = (Rank){rank.worth, MAX(rank.used, entry->rank.used)};
        if (tier == TIER_DISK)
            copy_to_disk(shelf, index, device_index);
        return;
    }
    if (found && options->kind == BLOCK_PAGE && served == found->count) // the page has grown since
        shelf_remove(shelf, found);

    const int index = add_entry(shelf, label, rank), place = tier == TIER_HOST ? take_place(shelf, index) : NONE;
    if (place == NONE) {
        copy_to_disk(shelf, index, device_index);
        drop_if_nowhere(shelf, index);
        return;
    }
    shelf->entries[index].place = place;
    shelf->occupants[place] = index;
    if (!options->storage->save(options->storage, options->kind, device_index, block_at(shelf, place)))
        shelf_remove(shelf, &shelf->labels[index]);
}

bool shelf_flush_one(Shelf *shelf) {
    int best = NONE;
    for (int place = 0; place < shelf->host_count; place++) {
        const int index = shelf->occupants[place];
        const Entry *entry = &shelf->entries[index];
        if (!entry->file_bytes && !entry->refused && (best == NONE || value_of(shelf, index) > value_of(shelf, best)))
            best = index;
    }
    if (best != NONE)
        copy_to_disk(shelf, best, NONE);
    return best != NONE;
}

const void *shelf_read(Shelf *shelf, const Label *found) {
    Entry *entry = &shelf->entries[found - shelf->labels];
    entry->rank.used = *shelf->options.now;
    if (entry->place != NONE)
        return block_at(shelf, entry->place);
    if (disk_read(shelf->options.disk, shelf->options.kind, found, shelf->staging, shelf->block_bytes))
        return shelf->staging;
    shelf_remove(shelf, found);
    return NULL;
}

// Files from before this start count as equally old. Another model's never match, and so only grow older.
static void adopt_file(void *user, const Label *label, double worth, uint64_t file_bytes) {
    Shelf *shelf = user;
    if (shelf->disk_count < MAX_TIER_BLOCKS)
        note_file(shelf, add_entry(shelf, label, (Rank){worth, 0}), file_bytes);
    else
        disk_remove(shelf->options.disk, shelf->options.kind, label);
}

void shelf_limit_disk(Shelf *shelf, uint64_t bytes) {
    shelf->disk_limit = bytes;
    while (shelf->disk_bytes > bytes)
        leave_disk(shelf, lowest_in(shelf, TIER_DISK));
}

Shelf *shelf_new(const ShelfOptions *options) {
    Shelf *shelf = calloc(1, sizeof *shelf);
    if (!shelf)
        return NULL;
    const size_t capacity = entry_capacity(options->host_blocks, options->disk);
    shelf->options = *options;
    shelf->block_bytes = options->storage->bytes[options->kind];
    shelf->unused = NONE;
    memset(shelf->buckets, NONE, sizeof shelf->buckets);
    shelf->entries = calloc(capacity, sizeof *shelf->entries);
    shelf->labels = calloc(capacity, sizeof *shelf->labels);
    shelf->occupants = calloc(capacity, sizeof *shelf->occupants);
    shelf->host = malloc(shelf->block_bytes * (options->host_blocks + !!options->disk) + 1);
    if (!shelf->entries || !shelf->labels || !shelf->occupants || !shelf->host) {
        shelf_free(shelf);
        return NULL;
    }
    shelf->staging = block_at(shelf, options->host_blocks);
    if (options->disk)
        disk_list(options->disk, options->kind, adopt_file, shelf);
    return shelf;
}

void shelf_free(Shelf *shelf) {
    if (!shelf)
        return;
    free(shelf->entries);
    free(shelf->labels);
    free(shelf->occupants);
    free(shelf->host);
    free(shelf);
}

uint64_t shelf_host_bytes(const Shelf *shelf) {
    return shelf->host_count * shelf->block_bytes;
}

uint64_t shelf_disk_bytes(const Shelf *shelf) {
    return shelf->disk_bytes;
}
