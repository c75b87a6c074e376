#include "engine/cache/snapshots.h"

#include <stdlib.h>

static const double CHANCES[] = {[MARK_INTERVAL] = 0.05, [MARK_MESSAGE] = 0.1, [MARK_FORK] = 0.5, [MARK_TIP] = 1};

// Below this, reading the tokens again costs about as much as copying the state.
enum { MIN_GAP = 8 };

bool snapshots_init(Snapshots *snapshots, int count, Offload *offload, const int64_t *now) {
    *snapshots = (Snapshots){offload, now, calloc((size_t)count + 1, sizeof(State)), count};
    return snapshots->states != NULL;
}

void snapshots_free(Snapshots *snapshots) {
    free(snapshots->states);
}

int snapshots_length(const Snapshots *snapshots, int state) {
    return state == NO_STATE ? 0 : block_key_length(&snapshots->states[state].key);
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
        state->persisted = false;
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
}

static int cheapest(const Snapshots *snapshots) {
    int best = NO_STATE;
    for (int state = 0; state < snapshots->count; state++)
        if (!snapshots->states[state].users && !snapshots->states[state].unwritten &&
            (best == NO_STATE || value_of(snapshots, state) < value_of(snapshots, best)))
            best = state;
    return best;
}

static void evict(Snapshots *snapshots, int state) {
    if (!snapshots->states[state].mark)
        return;
    offload_put(snapshots->offload, &snapshots->states[state].key, rank_of(snapshots, state), state, TIER_HOST);
    clear(snapshots, state);
}

int snapshots_take(Snapshots *snapshots) {
    const int state = cheapest(snapshots);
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
}

// The tokens that a snapshot would save. If it is there already, it is marked anew.
static int gap_before(Snapshots *snapshots, BlockTable *table, int length, Mark mark) {
    const int previous = snapshots_find(snapshots, table, length), gap = length - snapshots_length(snapshots, previous);
    if (gap == 0 && previous != NO_STATE) {
        snapshots->states[previous].mark = MAX(mark, snapshots->states[previous].mark);
        snapshots->states[previous].used = *snapshots->now;
    }
    return gap;
}

int snapshots_offer(Snapshots *snapshots, BlockTable *table, int length, Mark mark) {
    const int gap = gap_before(snapshots, table, length, mark), state = cheapest(snapshots);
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
        if (block_key_belongs_to(&snapshots->states[state].key, owner))
            snapshots->states[state].mark = MARK_NONE;
}

bool snapshots_persist_one(Snapshots *snapshots) {
    int best = NO_STATE;
    for (int state = 0; state < snapshots->count; state++)
        if (snapshots->states[state].mark && !snapshots->states[state].persisted &&
            (best == NO_STATE || value_of(snapshots, state) > value_of(snapshots, best)))
            best = state;
    if (best == NO_STATE)
        return false;
    snapshots->states[best].persisted = true;
    offload_put(snapshots->offload, &snapshots->states[best].key, rank_of(snapshots, best), best, TIER_DISK);
    return true;
}

int snapshots_kept(const Snapshots *snapshots) {
    int count = 0;
    for (int state = 0; state < snapshots->count; state++)
        count += snapshots->states[state].mark != MARK_NONE;
    return count;
}
