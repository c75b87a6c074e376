#include "engine/cache/cache.h"

enum { AGE_OF_OLD_FILES = 16 }; // in requests

static bool is_recurrent(const Cache *cache) {
    return cache->storage->bytes[BLOCK_STATE] > 0;
}

// The cache never takes more than half of the room that the disk would have without it.
static void limit_disk(Cache *cache, uint64_t limit) {
    const uint64_t own =
        offload_disk_bytes(cache->offloads[BLOCK_PAGE]) + offload_disk_bytes(cache->offloads[BLOCK_STATE]);
    limit = MIN(limit, own / 2 + disk_free_bytes(cache->disk) / 2);
    const uint64_t for_states = is_recurrent(cache) ? limit / 2 : 0;
    offload_limit_disk(cache->offloads[BLOCK_STATE], for_states);
    offload_limit_disk(cache->offloads[BLOCK_PAGE], limit - for_states);
}

bool cache_open(Cache *cache, const CacheOptions *options, Storage *storage, Error *err) {
    *cache = (Cache){.storage = storage, .root = options->root, .now = AGE_OF_OLD_FILES};
    cache->disk = options->folder ? disk_open(options->folder, err) : NULL;
    if (options->folder && !cache->disk)
        return false;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        cache->offloads[kind] =
            offload_new(&(OffloadOptions){storage, kind, &cache->now, options->host_blocks[kind], cache->disk});
        if (!cache->offloads[kind])
            return FAIL_MEMORY(err);
    }
    if (cache->disk)
        limit_disk(cache, options->disk_bytes);
    const int *blocks = options->device_blocks;
    return (tree_init(&cache->tree, blocks[BLOCK_PAGE], storage, cache->offloads[BLOCK_PAGE], &cache->now) &&
            snapshots_init(&cache->snapshots, blocks[BLOCK_STATE], cache->offloads[BLOCK_STATE], &cache->now)) ||
           FAIL_MEMORY(err);
}

void cache_close(Cache *cache) {
    tree_free(&cache->tree);
    snapshots_free(&cache->snapshots);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        offload_free(cache->offloads[kind]);
    disk_close(cache->disk);
}

// The offload store's best block for the page that `position` is in, looking no further than `end`; and in `*reach`,
// how many of the block table's tokens it serves.
static const BlockKey *find_offloaded(Cache *cache, BlockKind kind, BlockTable *table, int position, int end,
                                      int *reach) {
    const BlockKey wanted = block_table_key(table, MIN(end, ROUND_UP(position + 1, PAGE_TOKENS)));
    const BlockKey *found = offload_find(cache->offloads[kind], &wanted, reach);
    *reach += wanted.start;
    return found;
}

// The longest on the offload store that has more than `above` of the block table's tokens, and at most `limit`.
static const BlockKey *find_offloaded_snapshot(Cache *cache, BlockTable *table, int above, int limit) {
    for (int end = limit, reach; end > above; end = (end - 1) / PAGE_TOKENS * PAGE_TOKENS) {
        const BlockKey *found = find_offloaded(cache, BLOCK_STATE, table, end - 1, end, &reach);
        if (found && reach > above)
            return found;
    }
    return NULL;
}

// As cache_match, with no more than `limit` tokens from the offload store's pages.
static Match match_within(Cache *cache, BlockTable *table, int limit) {
    tree_follow(&cache->tree, table, table->length);
    Match match = {.matched = table->held, .diverged = tree_goes_on(&cache->tree, table)};
    while (match.matched < limit) {
        int reach;
        const BlockKey *found = find_offloaded(cache, BLOCK_PAGE, table, match.matched, limit, &reach);
        if (!found || reach <= match.matched)
            break;
        match.matched = reach;
        match.diverged = reach < MIN(block_key_length(found), table->length);
    }
    match.length = MIN(match.matched, table->length - 1);
    if (is_recurrent(cache)) {
        const int on_device =
            snapshots_length(&cache->snapshots, snapshots_find(&cache->snapshots, table, match.length));
        const BlockKey *offloaded = find_offloaded_snapshot(cache, table, on_device, match.length);
        match.length = offloaded ? block_key_length(offloaded) : on_device;
    }
    return match;
}

Match cache_match(Cache *cache, BlockTable *table) {
    return match_within(cache, table, table->length);
}

// False if the page is no longer there, or is damaged. A page must have been reserved.
static bool restore_page(Cache *cache, BlockTable *table) {
    const int number = table->held / PAGE_TOKENS;
    int reach;
    const BlockKey *found = find_offloaded(cache, BLOCK_PAGE, table, table->held, table->length, &reach);
    const void *block = found && reach > table->held ? offload_read(cache->offloads[BLOCK_PAGE], found) : NULL;
    if (!block)
        return false;
    tree_extend(&cache->tree, table, reach);
    cache->storage->load(cache->storage, BLOCK_PAGE, table->pages[number], block);
    tree_commit(&cache->tree, table);
    tree_prove(&cache->tree, table);
    return true;
}

typedef enum { ATTEMPT_DONE, ATTEMPT_LATER, ATTEMPT_LOST } Attempt;

// Lowers `*limit` if the pool has no room for more.
static Attempt restore_pages(Cache *cache, BlockTable *table, int length, int64_t *budget, int *limit) {
    for (; table->held < length; *budget -= (int64_t)cache->storage->bytes[BLOCK_PAGE]) {
        if (*budget <= 0)
            return ATTEMPT_LATER;
        if (!tree_reserve(&cache->tree))
            *limit = table->held;
        if (*limit == table->held || !restore_page(cache, table))
            return ATTEMPT_LOST;
    }
    return ATTEMPT_DONE;
}

// A snapshot on the device is read where it is. One from the offload store goes straight into the sequence's own state.
static Attempt restore_state(Cache *cache, Lease *lease, int length, int64_t *budget) {
    Snapshots *snapshots = &cache->snapshots;
    Cursor *cursor = &lease->cursor;
    const int source = snapshots_find(snapshots, &lease->table, length);
    const bool on_device = snapshots_length(snapshots, source) == length;
    if (!on_device && *budget <= 0)
        return ATTEMPT_LATER;
    if (on_device && source != NO_STATE) {
        cursor->read_state = source;
        snapshots->states[source].users++;
    }
    if (cursor->write_state == NO_STATE)
        cursor->write_state = snapshots_take(snapshots);
    if (cursor->write_state == NO_STATE) {
        if (cursor->read_state != NO_STATE)
            snapshots->states[source].users--;
        cursor->read_state = NO_STATE;
        return ATTEMPT_LATER;
    }
    if (on_device)
        return ATTEMPT_DONE;

    const BlockKey *found = find_offloaded_snapshot(cache, &lease->table, length - 1, length);
    const void *block = found ? offload_read(cache->offloads[BLOCK_STATE], found) : NULL;
    if (!block)
        return ATTEMPT_LOST;
    cache->storage->load(cache->storage, BLOCK_STATE, cursor->write_state, block);
    cursor->read_state = cursor->write_state;
    *budget -= (int64_t)cache->storage->bytes[BLOCK_STATE];
    return ATTEMPT_DONE;
}

bool cache_resume(Cache *cache, Lease *lease, int tip, int64_t *budget, Match *match) {
    BlockTable *table = &lease->table;
    Attempt attempt = ATTEMPT_LOST;
    for (int limit = table->length; attempt == ATTEMPT_LOST;) {
        *match = match_within(cache, table, limit);
        if (lease->starts_afresh)
            match->length = 0;
        attempt = restore_pages(cache, table, match->length, budget, &limit);
        if (attempt == ATTEMPT_DONE && is_recurrent(cache))
            attempt = restore_state(cache, lease, match->length, budget);
    }
    if (attempt == ATTEMPT_LATER)
        return false;
    cache->now++;
    snapshots_note_resume(&cache->snapshots, table, match->length, tip);
    lease->cursor.position = match->length;
    return true;
}

static void stop_reading(Cache *cache, const Lease *lease, int read_state) {
    if (read_state != NO_STATE && read_state != lease->cursor.write_state)
        cache->snapshots.states[read_state].users--;
}

void cache_commit(Cache *cache, Lease *lease, int read_state) {
    tree_commit(&cache->tree, &lease->table);
    stop_reading(cache, lease, read_state);
}

static void end_lease(Cache *cache, Lease *lease, bool keep_state) {
    const Cursor *cursor = &lease->cursor;
    stop_reading(cache, lease, cursor->read_state);
    if (cursor->write_state != NO_STATE) {
        cache->snapshots.states[cursor->write_state].users = 0;
        if (keep_state && cursor->read_state == cursor->write_state)
            snapshots_adopt(&cache->snapshots, &lease->table, cursor->position - cursor->replay, cursor->write_state);
    }
    tree_release(&cache->tree, &lease->table);
    lease->cursor = (Cursor){0, lease->table.pages, NO_STATE, .write_state = NO_STATE};
}

void cache_release(Cache *cache, Lease *lease) {
    end_lease(cache, lease, true);
}

void cache_discard(Cache *cache, Lease *lease, int position) {
    BlockTable *table = &lease->table;
    position = tree_forget(&cache->tree, table, position);
    snapshots_forget(&cache->snapshots, table, position);
    for (const BlockKey *found; (found = find_offloaded_snapshot(cache, table, MAX(0, position - 1), table->length));)
        offload_remove(cache->offloads[BLOCK_STATE], found);
    end_lease(cache, lease, false);
}

void cache_flush(Cache *cache, const Owner *owner) {
    const OwnerTag tag = owner_tag(&cache->root, owner);
    tree_drop_idle(&cache->tree, tag);
    snapshots_drop_all(&cache->snapshots, tag);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        offload_clear(cache->offloads[kind], tag);
}

static bool persist_one(Cache *cache, BlockKind kind) {
    const bool found =
        (kind == BLOCK_PAGE ? tree_persist_one(&cache->tree) : snapshots_persist_one(&cache->snapshots)) ||
        offload_flush_one(cache->offloads[kind]);
    const int64_t bytes = (int64_t)cache->storage->bytes[kind];
    cache->persisted_lead = !found ? 0 : cache->persisted_lead + (kind == BLOCK_PAGE ? bytes : -bytes);
    return found;
}

// Neither kind is of use without the other, and there may not be time for all, so they take turns by bytes.
bool cache_persist_one(Cache *cache) {
    const bool page_next = cache->persisted_lead < 0;
    return cache->disk && (persist_one(cache, page_next ? BLOCK_PAGE : BLOCK_STATE) ||
                           persist_one(cache, page_next ? BLOCK_STATE : BLOCK_PAGE));
}
