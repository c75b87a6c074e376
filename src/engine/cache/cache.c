#include "engine/cache/cache.h"

enum {
    AGE_OF_OLD_FILES = 16, // in requests
    // A window is brought back only if that saves computing a token for every so many of its own.
    RESTORED_PER_SAVED_TOKEN = 8,
};

static bool has_blocks(const Cache *cache, BlockKind kind) {
    return cache->storage->bytes[kind] > 0;
}

// The cache never takes more than half of the room that the disk would have without it. The kinds of block that the
// model has share that equally.
static void limit_disk(Cache *cache, uint64_t limit) {
    uint64_t own = 0;
    int kinds = 0;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        own += offload_disk_bytes(cache->offloads[kind]);
        kinds += has_blocks(cache, kind);
    }
    limit = MIN(limit, own / 2 + disk_free_bytes(cache->disk) / 2);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        offload_limit_disk(cache->offloads[kind], has_blocks(cache, kind) ? limit / MAX(kinds, 1) : 0);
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
    if (!tree_init(&cache->tree, blocks[BLOCK_PAGE], storage, cache->offloads[BLOCK_PAGE], &cache->now) ||
        !window_pool_init(&cache->windows, options->window, blocks[BLOCK_WINDOW_PAGE]) ||
        !snapshots_init(&cache->snapshots, blocks[BLOCK_STATE], cache->offloads, &cache->windows, &cache->now))
        return FAIL_MEMORY(err);
    cache->tree.keeps_nothing = options->keeps_nothing;
    return true;
}

void cache_close(Cache *cache) {
    tree_free(&cache->tree);
    window_pool_free(&cache->windows);
    snapshots_free(&cache->snapshots);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        offload_free(cache->offloads[kind]);
    disk_close(cache->disk);
}

void lease_rewind(Lease *lease) {
    lease->cursor = (Cursor){.pages = lease->table.pages, .read_state = NO_STATE, .write_state = NO_STATE};
}

// Whether the tree's pages are not enough to resume from.
static bool needs_snapshots(const Cache *cache) {
    return cache->snapshots.count > 0;
}

// The best offloaded block for the page that `position` is in, looking no further than `end`; and in `*reach`, how many
// of the table's tokens it serves.
static const BlockKey *find_offloaded(Cache *cache, BlockKind kind, BlockTable *table, int position, int end,
                                      int *reach) {
    const BlockKey wanted = block_table_key(table, MIN(end, ROUND_UP(position + 1, PAGE_TOKENS)));
    const BlockKey *found = offload_find(cache->offloads[kind], &wanted, reach);
    *reach += wanted.start;
    return found;
}

// The longest offloaded recurrent state that has more than `above` of the table's tokens, and at most `limit`.
static const BlockKey *find_offloaded_state(Cache *cache, BlockTable *table, int above, int limit) {
    for (int end = limit, reach; end > above; end = (end - 1) / PAGE_TOKENS * PAGE_TOKENS) {
        const BlockKey *found = find_offloaded(cache, BLOCK_STATE, table, end - 1, end, &reach);
        if (found && reach > above)
            return found;
    }
    return NULL;
}

// The offloaded window page that has all of page `number` of the table's first `length` tokens, or NULL.
static const BlockKey *find_offloaded_window_page(Cache *cache, BlockTable *table, int number, int length, int *reach) {
    const BlockKey *found = find_offloaded(cache, BLOCK_WINDOW_PAGE, table, number * PAGE_TOKENS, length, reach);
    return *reach == MIN(length, (number + 1) * PAGE_TOKENS) ? found : NULL;
}

// The longest prefix, up to `length`, whose whole window is offloaded. The search gives up at `above`.
static int offloaded_window_length(Cache *cache, BlockTable *table, int above, int length) {
    for (int number = window_range(&cache->windows, length).end - 1, reach;
         length > above && number >= window_range(&cache->windows, length).first; number--)
        if (!find_offloaded_window_page(cache, table, number, length, &reach))
            length = reach;
    return length;
}

// The longest prefix, up to `limit`, whose state and window are both offloaded; `above` if none is usefully longer.
static int offloaded_snapshot_length(Cache *cache, BlockTable *table, int above, int limit) {
    while (limit > above) {
        int length = block_table_boundary(table, limit);
        if (has_blocks(cache, BLOCK_STATE)) {
            const BlockKey *state = find_offloaded_state(cache, table, above, length);
            length = state ? block_key_length(state) : above;
        }
        length = offloaded_window_length(cache, table, above, length);
        if (length == limit)
            return length - above < MIN(length, cache->windows.window) / RESTORED_PER_SAVED_TOKEN ? above : length;
        limit = length;
    }
    return above;
}

// The longest prefix, up to `limit`, that has a snapshot on the device and splits no indivisible part.
static int device_snapshot_length(const Cache *cache, BlockTable *table, int limit) {
    for (;;) {
        const int length = snapshots_length(&cache->snapshots, snapshots_find(&cache->snapshots, table, limit));
        limit = block_table_boundary(table, length);
        if (limit == length)
            return length;
    }
}

// The match for a table when the pool has room for no more than `limit` of its tokens, or for those that it holds.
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
    // Where every layer slides, the tree's pages are empty, so a snapshot needs none to have survived.
    const int paged = has_blocks(cache, BLOCK_PAGE) ? match.matched : MAX(match.matched, limit);
    match.length = block_table_boundary(table, MIN(paged, table->length - 1));
    if (needs_snapshots(cache)) {
        const int on_device = device_snapshot_length(cache, table, match.length);
        match.length = offloaded_snapshot_length(cache, table, on_device, match.length);
    } else if (!has_blocks(cache, BLOCK_PAGE)) {
        match.length = 0;
    }
    match.diverged &= match.matched >= match.length;
    return match;
}

Match cache_match(Cache *cache, BlockTable *table) {
    return match_within(cache, table, table->length);
}

// Brings the table's next page, on the way to `length`, into a page that has been reserved. False if the page is no
// longer offloaded, or is damaged.
static bool restore_page(Cache *cache, BlockTable *table, int length) {
    const int number = table->held / PAGE_TOKENS;
    int reach = MIN(length, (number + 1) * PAGE_TOKENS);
    const void *block = NULL;
    if (has_blocks(cache, BLOCK_PAGE)) {
        const BlockKey *found = find_offloaded(cache, BLOCK_PAGE, table, table->held, table->length, &reach);
        block = found && reach > table->held ? offload_read(cache->offloads[BLOCK_PAGE], found) : NULL;
        if (!block)
            return false;
    }
    tree_extend(&cache->tree, table, reach);
    if (block)
        cache->storage->load(cache->storage, BLOCK_PAGE, table->pages[number], block);
    tree_commit(&cache->tree, table);
    tree_prove(&cache->tree, table);
    return true;
}

// An attempt is lost when something that was matched has gone, so that a shorter match must be tried.
typedef enum { ATTEMPT_DONE, ATTEMPT_LATER, ATTEMPT_LOST } Attempt;

// Lowers `*limit` if the pool has no room for more pages.
static Attempt restore_pages(Cache *cache, BlockTable *table, int length, int64_t *budget, int *limit) {
    for (; table->held < length; *budget -= (int64_t)cache->storage->bytes[BLOCK_PAGE]) {
        if (*budget <= 0)
            return ATTEMPT_LATER;
        if (!tree_reserve(&cache->tree))
            *limit = table->held;
        if (*limit == table->held || !restore_page(cache, table, length))
            return ATTEMPT_LOST;
    }
    return ATTEMPT_DONE;
}

int cache_extend_window(Cache *cache, BlockTable *table, int end) {
    if (!cache->windows.window)
        return end;
    while (table->window_end * PAGE_TOKENS < end && snapshots_reserve_window_page(&cache->snapshots))
        table->window_pages[table->window_end++] = window_pool_take(&cache->windows);
    return MIN(end, table->window_end * PAGE_TOKENS);
}

static void release_window(Cache *cache, BlockTable *table) {
    window_pool_slide(&cache->windows, table, table->window_end);
    table->window_first = table->window_end = 0;
}

// Gives the table the window of a snapshot on the device: its whole pages, and a copy of the one that it ends in.
static Attempt share_window(Cache *cache, BlockTable *table, int source, int length) {
    const PageRange range = window_range(&cache->windows, length);
    if (range.first == range.end)
        return ATTEMPT_DONE;
    const int32_t *pinned = snapshots_window(&cache->snapshots, source);
    for (; table->window_end < length / PAGE_TOKENS; table->window_end++) {
        table->window_pages[table->window_end] = pinned[table->window_end - range.first];
        window_pool_hold(&cache->windows, table->window_pages[table->window_end]);
    }
    if (cache_extend_window(cache, table, length) < length)
        return ATTEMPT_LATER;
    if (length % PAGE_TOKENS)
        cache->storage->copy(cache->storage, BLOCK_WINDOW_PAGE, pinned[range.end - 1 - range.first],
                             table->window_pages[range.end - 1]);
    return ATTEMPT_DONE;
}

// Copies an offloaded block to the device. False if it has gone, or is damaged.
static bool load_block(Cache *cache, BlockKind kind, const BlockKey *found, int index, int64_t *budget) {
    const void *block = found ? offload_read(cache->offloads[kind], found) : NULL;
    if (!block)
        return false;
    cache->storage->load(cache->storage, kind, index, block);
    *budget -= (int64_t)cache->storage->bytes[kind];
    return true;
}

// Copies an offloaded snapshot straight into the sequence's own state and window pages. All of it comes at once: a
// sequence that held part of a window while it waited could block another that did the same.
static Attempt load_snapshot(Cache *cache, Lease *lease, int length, int64_t *budget) {
    BlockTable *table = &lease->table;
    const PageRange range = window_range(&cache->windows, length);
    int reach;
    if (window_pool_available(&cache->windows) < range.end - range.first ||
        cache_extend_window(cache, table, length) < length)
        return ATTEMPT_LATER;
    for (int number = range.first; number < range.end; number++)
        if (!load_block(cache, BLOCK_WINDOW_PAGE, find_offloaded_window_page(cache, table, number, length, &reach),
                        table->window_pages[number], budget))
            return ATTEMPT_LOST;
    if (has_blocks(cache, BLOCK_STATE) &&
        !load_block(cache, BLOCK_STATE, find_offloaded_state(cache, table, length - 1, length),
                    lease->cursor.write_state, budget))
        return ATTEMPT_LOST;
    lease->cursor.read_state = lease->cursor.write_state;
    return ATTEMPT_DONE;
}

static void touch_offloaded_snapshot(Cache *cache, BlockTable *table, int length) {
    const PageRange range = window_range(&cache->windows, length);
    const BlockKey *found = find_offloaded_state(cache, table, length - 1, length);
    if (found)
        offload_touch(cache->offloads[BLOCK_STATE], found);
    for (int number = range.first, reach; number < range.end; number++) {
        found = find_offloaded_window_page(cache, table, number, length, &reach);
        if (found)
            offload_touch(cache->offloads[BLOCK_WINDOW_PAGE], found);
    }
}

static void stop_reading(Cache *cache, const Lease *lease, int read_state) {
    if (read_state != NO_STATE && read_state != lease->cursor.write_state)
        cache->snapshots.states[read_state].users--;
}

// A snapshot on the device is read where it is, and has the sequence as a user until its first span has run.
static Attempt restore_snapshot(Cache *cache, Lease *lease, int length, int64_t *budget) {
    Snapshots *snapshots = &cache->snapshots;
    BlockTable *table = &lease->table;
    Cursor *cursor = &lease->cursor;
    const int source = snapshots_find(snapshots, table, length);
    const bool on_device = snapshots_length(snapshots, source) == length;
    if (!on_device && *budget <= 0)
        return ATTEMPT_LATER;
    if (!on_device) {
        touch_offloaded_snapshot(cache, table, length);
    } else if (source != NO_STATE) {
        cursor->read_state = source;
        snapshots->states[source].users++;
    }
    if (cursor->write_state == NO_STATE)
        cursor->write_state = snapshots_take(snapshots);
    table->window_first = table->window_end = window_range(&cache->windows, length).first;
    Attempt attempt = ATTEMPT_LATER;
    if (cursor->write_state != NO_STATE)
        attempt = on_device ? share_window(cache, table, source, length) : load_snapshot(cache, lease, length, budget);
    if (attempt != ATTEMPT_DONE) {
        stop_reading(cache, lease, cursor->read_state);
        cursor->read_state = NO_STATE;
        release_window(cache, table);
    }
    return attempt;
}

bool cache_resume(Cache *cache, Lease *lease, int tip, int64_t *budget, Match *match) {
    BlockTable *table = &lease->table;
    Attempt attempt = ATTEMPT_LOST;
    for (int limit = table->length; attempt == ATTEMPT_LOST;) {
        *match = match_within(cache, table, limit);
        if (lease->starts_afresh)
            match->length = 0;
        attempt = restore_pages(cache, table, match->length, budget, &limit);
        if (attempt == ATTEMPT_DONE && needs_snapshots(cache))
            attempt = restore_snapshot(cache, lease, match->length, budget);
    }
    if (attempt == ATTEMPT_LATER)
        return false;
    cache->now++;
    snapshots_note_resume(&cache->snapshots, table, match->length, tip);
    lease->cursor.position = match->length;
    lease->cursor.window_pages = cache->windows.window ? table->window_pages : NULL;
    return true;
}

void cache_commit(Cache *cache, Lease *lease, int read_state) {
    tree_commit(&cache->tree, &lease->table);
    window_pool_slide(&cache->windows, &lease->table, window_range(&cache->windows, lease->cursor.position).first);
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
    release_window(cache, &lease->table);
    lease_rewind(lease);
}

void cache_release(Cache *cache, Lease *lease) {
    end_lease(cache, lease, true);
}

void cache_discard(Cache *cache, Lease *lease, int position) {
    BlockTable *table = &lease->table;
    position = tree_forget(&cache->tree, table, position);
    snapshots_forget(&cache->snapshots, table, position);
    const BlockKey *found;
    while ((found = find_offloaded_state(cache, table, MAX(0, position - 1), table->length)))
        offload_remove(cache->offloads[BLOCK_STATE], found);
    for (int at = window_range(&cache->windows, position).first * PAGE_TOKENS, reach; at < table->length;
         at += PAGE_TOKENS)
        while ((found = find_offloaded(cache, BLOCK_WINDOW_PAGE, table, at, table->length, &reach)))
            offload_remove(cache->offloads[BLOCK_WINDOW_PAGE], found);
    end_lease(cache, lease, false);
}

void cache_flush(Cache *cache, const Owner *owner) {
    const OwnerTag tag = owner_tag(&cache->root, owner);
    tree_drop_idle(&cache->tree, tag);
    snapshots_drop_all(&cache->snapshots, tag);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        offload_clear(cache->offloads[kind], tag);
}

static bool persist_page(Cache *cache) {
    const bool found = has_blocks(cache, BLOCK_PAGE) &&
                       (tree_persist_one(&cache->tree) || offload_flush_one(cache->offloads[BLOCK_PAGE]));
    cache->persisted_lead = found ? cache->persisted_lead + (int64_t)cache->storage->bytes[BLOCK_PAGE] : 0;
    return found;
}

static bool persist_snapshot_block(Cache *cache) {
    BlockKind kind;
    bool found = snapshots_persist_one(&cache->snapshots, &kind);
    if (!found) {
        kind = offload_flush_one(cache->offloads[BLOCK_STATE]) ? BLOCK_STATE : BLOCK_WINDOW_PAGE;
        found = kind == BLOCK_STATE || offload_flush_one(cache->offloads[kind]);
    }
    cache->persisted_lead = found ? cache->persisted_lead - (int64_t)cache->storage->bytes[kind] : 0;
    return found;
}

// Neither pages nor snapshots are of use without the other, and there may not be time for all, so they take turns by
// bytes.
bool cache_persist_one(Cache *cache) {
    if (!cache->disk)
        return false;
    return cache->persisted_lead < 0 ? persist_page(cache) || persist_snapshot_block(cache)
                                     : persist_snapshot_block(cache) || persist_page(cache);
}
