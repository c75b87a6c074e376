#include "engine/cache/snapshots.h"

#include <stdlib.h>

static const double CHANCES[] = {[MARK_INTERVAL] = 0.05, [MARK_MESSAGE] = 0.1, [MARK_FORK] = 0.5, [MARK_TIP] = 1};

// With a smaller gap between snapshots, reading the tokens again costs about as much as copying a state.
enum { MIN_GAP = 8 };

bool snapshots_init(Snapshots *snapshots, int count, Offload *const *offloads, WindowPool *windows,
                    const int64_t *now) {
    *snapshots = (Snapshots){.offloads = offloads,
                             .windows = windows,
                             .now = now,
                             .states = calloc((size_t)count + 1, sizeof(State)),
                             .pinned = calloc((size_t)count * window_pages(windows->window) + 1, sizeof(int32_t)),
                             .count = count};
    return snapshots->states && snapshots->pinned;
}

void snapshots_free(Snapshots *snapshots) {
    free(snapshots->states);
    free(snapshots->pinned);
}

int snapshots_length(const Snapshots *snapshots, int state) {
    return state == NO_STATE ? 0 : block_key_length(&snapshots->states[state].key);
}

int32_t *snapshots_window(const Snapshots *snapshots, int state) {
    return snapshots->pinned + state * window_pages(snapshots->windows->window);
}

static int pinned_count(const Snapshots *snapshots, int state) {
    const PageRange range = window_range(snapshots->windows, snapshots_length(snapshots, state));
    return range.end - range.first;
}

static bool is_on(const Snapshots *snapshots, int state, BlockTable *table) {
    return snapshots->states[state].mark && block_table_starts_with(table, &snapshots->states[state].key);
}

static Rank rank_of(const Snapshots *snapshots, int index) {
    const State *state = &snapshots->states[index];
    const int gap = snapshots_length(snapshots, index) - snapshots_length(snapshots, state->previous);
    return (Rank){CHANCES[state->mark] * gap, state->used};
}

static double value_of(const Snapshots *snapshots, int state) {
    return snapshots->states[state].mark ? rank_value(rank_of(snapshots, state), *snapshots->now) : -1;
}

int snapshots_find(const Snapshots *snapshots, BlockTable *table, int limit) {
    int best = NO_STATE;
    for (int state = 0; state < snapshots->count; state++) {
        const int length = snapshots_length(snapshots, state);
        if (length <= limit && length > snapshots_length(snapshots, best) && is_on(snapshots, state, table))
            best = state;
    }
    return best;
}

// Once a conversation has moved past a tip, that is a boundary like any other. Anything else that is resumed from has
// shown itself to be a fork.
void snapshots_note_resume(Snapshots *snapshots, BlockTable *table, int length, int tip) {
    for (int index = 0; index < snapshots->count; index++) {
        State *state = &snapshots->states[index];
        const int at = snapshots_length(snapshots, index);
        if (at > length || !is_on(snapshots, index, table))
            continue;
        state->used = *snapshots->now;
        state->persisted = 0;
        if (at == tip)
            state->mark = MARK_TIP;
        else if (state->mark == MARK_TIP)
            state->mark = MARK_MESSAGE;
        else if (at == length)
            state->mark = MARK_FORK;
    }
}

static void clear(Snapshots *snapshots, int state) {
    for (int other = 0; other < snapshots->count; other++)
        if (snapshots->states[other].previous == state)
            snapshots->states[other].previous = snapshots->states[state].previous;
    snapshots->states[state].mark = MARK_NONE;
    for (int i = 0; i < pinned_count(snapshots, state); i++)
        window_pool_unpin(snapshots->windows, snapshots_window(snapshots, state)[i]);
}

// Evicting a snapshot whose window pages are all held by running sequences would bring none nearer to being spare.
static bool pins_idle_page(const Snapshots *snapshots, int state) {
    for (int i = 0; snapshots->states[state].mark && i < pinned_count(snapshots, state); i++)
        if (!snapshots->windows->pages[snapshots_window(snapshots, state)[i]].holders)
            return true;
    return false;
}

static int cheapest(const Snapshots *snapshots, bool for_window_page) {
    int best = NO_STATE;
    for (int state = 0; state < snapshots->count; state++)
        if (!snapshots->states[state].users && !snapshots->states[state].unwritten &&
            (best == NO_STATE || value_of(snapshots, state) < value_of(snapshots, best)) &&
            (!for_window_page || pins_idle_page(snapshots, state)))
            best = state;
    return best;
}

// A snapshot's blocks are its window pages in order, and then its state. The last page goes under the snapshot's own
// key, since the tokens that its writer has put after those may not have been computed yet.
static BlockKind offload_block(Snapshots *snapshots, int state, int block, OffloadTier tier) {
    const int pages = pinned_count(snapshots, state);
    const BlockKind kind = block < pages ? BLOCK_WINDOW_PAGE : BLOCK_STATE;
    const int index = block < pages ? snapshots_window(snapshots, state)[block] : state;
    const BlockKey *key = block < pages - 1 ? &snapshots->windows->pages[index].key : &snapshots->states[state].key;
    offload_put(snapshots->offloads[kind], key, rank_of(snapshots, state), index, tier);
    return kind;
}

static void evict(Snapshots *snapshots, int state) {
    if (!snapshots->states[state].mark)
        return;
    for (int block = 0; block <= pinned_count(snapshots, state); block++)
        offload_block(snapshots, state, block, TIER_HOST);
    clear(snapshots, state);
}

bool snapshots_reserve_window_page(Snapshots *snapshots) {
    while (!snapshots->windows->spare_count) {
        const int state = cheapest(snapshots, true);
        if (state == NO_STATE)
            return false;
        evict(snapshots, state);
    }
    return true;
}

int snapshots_take(Snapshots *snapshots) {
    const int state = cheapest(snapshots, false);
    if (state != NO_STATE) {
        evict(snapshots, state);
        snapshots->states[state].users = 1;
    }
    return state;
}

// Later snapshots of other branches keep their `previous`, which only makes them seem worth a little more.
static void record(Snapshots *snapshots, int state, BlockTable *table, int length, Mark mark) {
    const int previous = snapshots_find(snapshots, table, length);
    for (int later = 0; later < snapshots->count; later++)
        if (snapshots->states[later].previous == previous && snapshots_length(snapshots, later) > length &&
            is_on(snapshots, later, table))
            snapshots->states[later].previous = state;
    snapshots->states[state] = (State){mark, block_table_key(table, length), previous, .used = *snapshots->now};
    window_pool_pin(snapshots->windows, table, length, snapshots_window(snapshots, state));
}

// The tokens that a snapshot at `length` would save. One that is there already is marked anew.
static int gap_before(Snapshots *snapshots, BlockTable *table, int length, Mark mark) {
    const int previous = snapshots_find(snapshots, table, length), gap = length - snapshots_length(snapshots, previous);
    if (gap == 0 && previous != NO_STATE) {
        snapshots->states[previous].mark = MAX(mark, snapshots->states[previous].mark);
        snapshots->states[previous].used = *snapshots->now;
    }
    return gap;
}

int snapshots_offer(Snapshots *snapshots, BlockTable *table, int length, Mark mark) {
    const int gap = gap_before(snapshots, table, length, mark), state = cheapest(snapshots, false);
    const double value = rank_value((Rank){CHANCES[mark] * gap, *snapshots->now}, *snapshots->now);
    if (state == NO_STATE || gap < (mark == MARK_TIP ? 1 : MIN_GAP) ||
        (mark < MARK_FORK && value < value_of(snapshots, state)))
        return NO_STATE;
    evict(snapshots, state);
    record(snapshots, state, table, length, mark);
    snapshots->states[state].unwritten = true;
    return state;
}

void snapshots_commit(Snapshots *snapshots) {
    for (int state = 0; state < snapshots->count; state++)
        snapshots->states[state].unwritten = false;
}

void snapshots_adopt(Snapshots *snapshots, BlockTable *table, int length, int state) {
    if (gap_before(snapshots, table, length, MARK_TIP) > 0)
        record(snapshots, state, table, length, MARK_TIP);
}

void snapshots_forget(Snapshots *snapshots, BlockTable *table, int length) {
    for (int state = 0; state < snapshots->count; state++)
        if (snapshots_length(snapshots, state) >= length && is_on(snapshots, state, table))
            clear(snapshots, state);
}

void snapshots_drop_all(Snapshots *snapshots, OwnerTag owner) {
    for (int state = 0; state < snapshots->count; state++)
        if (snapshots->states[state].mark && block_key_belongs_to(&snapshots->states[state].key, owner))
            clear(snapshots, state);
}

bool snapshots_persist_one(Snapshots *snapshots, BlockKind *kind) {
    int best = NO_STATE;
    for (int state = 0; state < snapshots->count; state++)
        if (snapshots->states[state].mark && snapshots->states[state].persisted <= pinned_count(snapshots, state) &&
            (best == NO_STATE || value_of(snapshots, state) > value_of(snapshots, best)))
            best = state;
    if (best == NO_STATE)
        return false;
    *kind = offload_block(snapshots, best, snapshots->states[best].persisted++, TIER_DISK);
    return true;
}

int snapshots_kept(const Snapshots *snapshots) {
    int count = 0;
    for (int state = 0; state < snapshots->count; state++)
        count += snapshots->states[state].mark != MARK_NONE;
    return count;
}
