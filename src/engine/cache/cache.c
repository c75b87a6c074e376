#include "engine/cache/cache.h"

enum { AGE_OF_OLD_FILES = 16 }; // in requests

static bool is_recurrent(const Cache *cache) {
    return cache->storage->bytes[BLOCK_STATE] > 0;
}

// The cache never takes more than half of the room that the disk would have without it.
static void limit_disk(Cache *cache, uint64_t limit) {
    const uint64_t own = shelf_disk_bytes(cache->shelves[BLOCK_PAGE]) + shelf_disk_bytes(cache->shelves[BLOCK_STATE]);
    limit = MIN(limit, own / 2 + disk_free_bytes(cache->disk) / 2);
    const uint64_t for_slots = is_recurrent(cache) ? limit / 2 : 0;
    shelf_limit_disk(cache->shelves[BLOCK_STATE], for_slots);
    shelf_limit_disk(cache->shelves[BLOCK_PAGE], limit - for_slots);
}

bool cache_open(Cache *cache, const CacheOptions *options, Storage *storage, Error *err) {
    *cache = (Cache){.storage = storage, .root = options->root, .now = AGE_OF_OLD_FILES};
    cache->disk = options->folder ? disk_open(options->folder, err) : NULL;
    if (options->folder && !cache->disk)
        return false;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        cache->shelves[kind] =
            shelf_new(&(ShelfOptions){storage, kind, &cache->now, options->host_blocks[kind], cache->disk});
        if (!cache->shelves[kind])
            return FAIL_MEMORY(err);
    }
    if (cache->disk)
        limit_disk(cache, options->disk_bytes);
    const int *blocks = options->device_blocks;
    return (tree_init(&cache->tree, blocks[BLOCK_PAGE], storage, cache->shelves[BLOCK_PAGE], &cache->now) &&
            snapshots_init(&cache->snapshots, blocks[BLOCK_STATE], cache->shelves[BLOCK_STATE], &cache->now)) ||
           FAIL_MEMORY(err);
}

void cache_close(Cache *cache) {
    tree_free(&cache->tree);
    snapshots_free(&cache->snapshots);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        shelf_free(cache->shelves[kind]);
    disk_close(cache->disk);
}

// The shelf's best block for the page that `position` is in, looking no further than `end`; and in `*reach`, how many
// of the trail's tokens it serves.
static const Label *find_shelved(Cache *cache, BlockKind kind, Trail *trail, int position, int end, int *reach) {
    const Label wanted = trail_label(trail, MIN(end, ROUND_UP(position + 1, PAGE_TOKENS)));
    const Label *found = shelf_find(cache->shelves[kind], &wanted, reach);
    *reach += wanted.start;
    return found;
}

// The longest on the shelf that has more than `above` of the trail's tokens, and at most `limit`.
static const Label *find_shelved_snapshot(Cache *cache, Trail *trail, int above, int limit) {
    for (int end = limit, reach; end > above; end = (end - 1) / PAGE_TOKENS * PAGE_TOKENS) {
        const Label *found = find_shelved(cache, BLOCK_STATE, trail, end - 1, end, &reach);
        if (found && reach > above)
            return found;
    }
    return NULL;
}

// As cache_match, with no more than `limit` tokens from the shelf's pages.
static Match match_within(Cache *cache, Trail *trail, int limit) {
    tree_follow(&cache->tree, trail, trail->length);
    Match match = {.matched = trail->held, .diverged = tree_goes_on(&cache->tree, trail)};
    while (match.matched < limit) {
        int reach;
        const Label *found = find_shelved(cache, BLOCK_PAGE, trail, match.matched, limit, &reach);
        if (!found || reach <= match.matched)
            break;
        match.matched = reach;
        match.diverged = reach < MIN(label_length(found), trail->length);
    }
    match.length = MIN(match.matched, trail->length - 1);
    if (is_recurrent(cache)) {
        const int on_device =
            snapshots_length(&cache->snapshots, snapshots_find(&cache->snapshots, trail, match.length));
        const Label *shelved = find_shelved_snapshot(cache, trail, on_device, match.length);
        match.length = shelved ? label_length(shelved) : on_device;
    }
    return match;
}

Match cache_match(Cache *cache, Trail *trail) {
    return match_within(cache, trail, trail->length);
}

// False if the page is no longer there, or is damaged. A page must have been reserved.
static bool restore_page(Cache *cache, Trail *trail) {
    const int number = trail->held / PAGE_TOKENS;
    int reach;
    const Label *found = find_shelved(cache, BLOCK_PAGE, trail, trail->held, trail->length, &reach);
    const void *block = found && reach > trail->held ? shelf_read(cache->shelves[BLOCK_PAGE], found) : NULL;
    if (!block)
        return false;
    tree_extend(&cache->tree, trail, reach);
    cache->storage->load(cache->storage, BLOCK_PAGE, trail->pages[number], block);
    tree_commit(&cache->tree, trail);
    tree_prove(&cache->tree, trail);
    return true;
}

typedef enum { ATTEMPT_DONE, ATTEMPT_LATER, ATTEMPT_LOST } Attempt;

// Lowers `*limit` if the pool has no room for more.
static Attempt restore_pages(Cache *cache, Trail *trail, int length, int64_t *budget, int *limit) {
    for (; trail->held < length; *budget -= (int64_t)cache->storage->bytes[BLOCK_PAGE]) {
        if (*budget <= 0)
            return ATTEMPT_LATER;
        if (!tree_reserve(&cache->tree))
            *limit = trail->held;
        if (*limit == trail->held || !restore_page(cache, trail))
            return ATTEMPT_LOST;
    }
    return ATTEMPT_DONE;
}

// A snapshot on the device is read where it is. One from the shelf goes straight into the sequence's own slot.
static Attempt restore_state(Cache *cache, Lease *lease, int length, int64_t *budget) {
    Snapshots *snapshots = &cache->snapshots;
    Cursor *cursor = &lease->cursor;
    const int source = snapshots_find(snapshots, &lease->trail, length);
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

    const Label *found = find_shelved_snapshot(cache, &lease->trail, length - 1, length);
    const void *block = found ? shelf_read(cache->shelves[BLOCK_STATE], found) : NULL;
    if (!block)
        return ATTEMPT_LOST;
    cache->storage->load(cache->storage, BLOCK_STATE, cursor->write_state, block);
    cursor->read_state = cursor->write_state;
    *budget -= (int64_t)cache->storage->bytes[BLOCK_STATE];
    return ATTEMPT_DONE;
}

bool cache_resume(Cache *cache, Lease *lease, int tip, int64_t *budget, Match *match) {
    Trail *trail = &lease->trail;
    Attempt attempt = ATTEMPT_LOST;
    for (int limit = trail->length; attempt == ATTEMPT_LOST;) {
        *match = match_within(cache, trail, limit);
        if (lease->starts_afresh)
            match->length = 0;
        attempt = restore_pages(cache, trail, match->length, budget, &limit);
        if (attempt == ATTEMPT_DONE && is_recurrent(cache))
            attempt = restore_state(cache, lease, match->length, budget);
    }
    if (attempt == ATTEMPT_LATER)
        return false;
    cache->now++;
    snapshots_note_resume(&cache->snapshots, trail, match->length, tip);
    lease->cursor.position = match->length;
    return true;
}

static void stop_reading(Cache *cache, const Lease *lease, int read_state) {
    if (read_state != NO_STATE && read_state != lease->cursor.write_state)
        cache->snapshots.states[read_state].users--;
}

void cache_commit(Cache *cache, Lease *lease, int read_state) {
    tree_commit(&cache->tree, &lease->trail);
    stop_reading(cache, lease, read_state);
}

static void end_lease(Cache *cache, Lease *lease, bool keep_state) {
    const Cursor *cursor = &lease->cursor;
    stop_reading(cache, lease, cursor->read_state);
    if (cursor->write_state != NO_STATE) {
        cache->snapshots.states[cursor->write_state].users = 0;
        if (keep_state && cursor->read_state == cursor->write_state)
            snapshots_adopt(&cache->snapshots, &lease->trail, cursor->position - cursor->replay, cursor->write_state);
    }
    tree_release(&cache->tree, &lease->trail);
    lease->cursor = (Cursor){0, lease->trail.pages, NO_STATE, .write_state = NO_STATE};
}

void cache_release(Cache *cache, Lease *lease) {
    end_lease(cache, lease, true);
}

void cache_discard(Cache *cache, Lease *lease, int position) {
    Trail *trail = &lease->trail;
    position = tree_forget(&cache->tree, trail, position);
    snapshots_forget(&cache->snapshots, trail, position);
    for (const Label *found; (found = find_shelved_snapshot(cache, trail, MAX(0, position - 1), trail->length));)
        shelf_remove(cache->shelves[BLOCK_STATE], found);
    end_lease(cache, lease, false);
}

void cache_flush(Cache *cache, const Owner *owner) {
    const OwnerTag tag = owner_tag(&cache->root, owner);
    tree_drop_idle(&cache->tree, tag);
    snapshots_drop_all(&cache->snapshots, tag);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        shelf_clear(cache->shelves[kind], tag);
}

static bool persist_one(Cache *cache, BlockKind kind) {
    const bool found =
        (kind == BLOCK_PAGE ? tree_persist_one(&cache->tree) : snapshots_persist_one(&cache->snapshots)) ||
        shelf_flush_one(cache->shelves[kind]);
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
