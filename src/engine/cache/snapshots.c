#include "engine/cache/snapshots.h"

#include <stdlib.h>

static const double CHANCES[] = {[MARK_INTERVAL] = 0.05, [MARK_MESSAGE] = 0.1, [MARK_FORK] = 0.5, [MARK_TIP] = 1};

// Below this, reading the tokens again costs about as much as copying the state.
enum { MIN_GAP = 8 };

bool snapshots_init(Snapshots *snapshots, int count, Shelf *shelf, const int64_t *now) {
    *snapshots = (Snapshots){shelf, now, calloc((size_t)count + 1, sizeof(Slot)), count};
    return snapshots->states != NULL;
}

void snapshots_free(Snapshots *snapshots) {
    free(snapshots->states);
}

int snapshots_length(const Snapshots *snapshots, int slot) {
    return slot == NO_STATE ? 0 : label_length(&snapshots->states[slot].label);
}

static bool is_on(const Snapshots *snapshots, int slot, Trail *trail) {
    return snapshots->states[slot].mark && trail_starts_with(trail, &snapshots->states[slot].label);
}

static Rank rank_of(const Snapshots *snapshots, int index) {
    const Slot *slot = &snapshots->states[index];
    const int gap = snapshots_length(snapshots, index) - snapshots_length(snapshots, slot->previous);
    return (Rank){CHANCES[slot->mark] * gap, slot->used};
}

static double value_of(const Snapshots *snapshots, int slot) {
    return snapshots->states[slot].mark ? rank_value(rank_of(snapshots, slot), *snapshots->now) : -1;
}

int snapshots_find(const Snapshots *snapshots, Trail *trail, int limit) {
    int best = NO_STATE;
    for (int slot = 0; slot < snapshots->count; slot++) {
        const int length = snapshots_length(snapshots, slot);
        if (length <= limit && length > snapshots_length(snapshots, best) && is_on(snapshots, slot, trail))
            best = slot;
    }
    return best;
}

// Once a conversation has moved past a tip, that is a boundary like any other. Anything else that is resumed from has
// shown itself to be a fork.
void snapshots_note_resume(Snapshots *snapshots, Trail *trail, int length, int tip) {
    for (int index = 0; index < snapshots->count; index++) {
        Slot *slot = &snapshots->states[index];
        const int at = snapshots_length(snapshots, index);
        if (at > length || !is_on(snapshots, index, trail))
            continue;
        slot->used = *snapshots->now;
        slot->persisted = false;
        if (at == tip)
            slot->mark = MARK_TIP;
        else if (slot->mark == MARK_TIP)
            slot->mark = MARK_MESSAGE;
        else if (at == length)
            slot->mark = MARK_FORK;
    }
}

static void clear(Snapshots *snapshots, int slot) {
    for (int other = 0; other < snapshots->count; other++)
        if (snapshots->states[other].previous == slot)
            snapshots->states[other].previous = snapshots->states[slot].previous;
    snapshots->states[slot].mark = MARK_NONE;
}

static int cheapest(const Snapshots *snapshots) {
    int best = NO_STATE;
    for (int slot = 0; slot < snapshots->count; slot++)
        if (!snapshots->states[slot].users && !snapshots->states[slot].unwritten &&
            (best == NO_STATE || value_of(snapshots, slot) < value_of(snapshots, best)))
            best = slot;
    return best;
}

static void evict(Snapshots *snapshots, int slot) {
    if (!snapshots->states[slot].mark)
        return;
    shelf_put(snapshots->shelf, &snapshots->states[slot].label, rank_of(snapshots, slot), slot, TIER_HOST);
    clear(snapshots, slot);
}

int snapshots_take(Snapshots *snapshots) {
    const int slot = cheapest(snapshots);
    if (slot != NO_STATE) {
        evict(snapshots, slot);
        snapshots->states[slot].users = 1;
    }
    return slot;
}

// Later snapshots of other branches keep their `previous`, which only makes them seem worth a little more.
static void record(Snapshots *snapshots, int slot, Trail *trail, int length, Mark mark) {
    const int previous = snapshots_find(snapshots, trail, length);
    for (int later = 0; later < snapshots->count; later++)
        if (snapshots->states[later].previous == previous && snapshots_length(snapshots, later) > length &&
            is_on(snapshots, later, trail))
            snapshots->states[later].previous = slot;
    snapshots->states[slot] = (Slot){mark, trail_label(trail, length), previous, .used = *snapshots->now};
}

// The tokens that a snapshot would save. If it is there already, it is marked anew.
static int gap_before(Snapshots *snapshots, Trail *trail, int length, Mark mark) {
    const int previous = snapshots_find(snapshots, trail, length), gap = length - snapshots_length(snapshots, previous);
    if (gap == 0 && previous != NO_STATE) {
        snapshots->states[previous].mark = MAX(mark, snapshots->states[previous].mark);
        snapshots->states[previous].used = *snapshots->now;
    }
    return gap;
}

int snapshots_offer(Snapshots *snapshots, Trail *trail, int length, Mark mark) {
    const int gap = gap_before(snapshots, trail, length, mark), slot = cheapest(snapshots);
    const double value = rank_value((Rank){CHANCES[mark] * gap, *snapshots->now}, *snapshots->now);
    if (slot == NO_STATE || gap < (mark == MARK_TIP ? 1 : MIN_GAP) ||
        (mark < MARK_FORK && value < value_of(snapshots, slot)))
        return NO_STATE;
    evict(snapshots, slot);
    record(snapshots, slot, trail, length, mark);
    snapshots->states[slot].unwritten = true;
    return slot;
}

void snapshots_commit(Snapshots *snapshots) {
    for (int slot = 0; slot < snapshots->count; slot++)
        snapshots->states[slot].unwritten = false;
}

void snapshots_adopt(Snapshots *snapshots, Trail *trail, int length, int slot) {
    if (gap_before(snapshots, trail, length, MARK_TIP) > 0)
        record(snapshots, slot, trail, length, MARK_TIP);
}

void snapshots_forget(Snapshots *snapshots, Trail *trail, int length) {
    for (int slot = 0; slot < snapshots->count; slot++)
        if (snapshots_length(snapshots, slot) >= length && is_on(snapshots, slot, trail))
            clear(snapshots, slot);
}

void snapshots_drop_all(Snapshots *snapshots, OwnerTag owner) {
    for (int slot = 0; slot < snapshots->count; slot++)
        if (label_belongs_to(&snapshots->states[slot].label, owner))
            snapshots->states[slot].mark = MARK_NONE;
}

bool snapshots_persist_one(Snapshots *snapshots) {
    int best = NO_STATE;
    for (int slot = 0; slot < snapshots->count; slot++)
        if (snapshots->states[slot].mark && !snapshots->states[slot].persisted &&
            (best == NO_STATE || value_of(snapshots, slot) > value_of(snapshots, best)))
            best = slot;
    if (best == NO_STATE)
        return false;
    snapshots->states[best].persisted = true;
    shelf_put(snapshots->shelf, &snapshots->states[best].label, rank_of(snapshots, best), best, TIER_DISK);
    return true;
}

int snapshots_kept(const Snapshots *snapshots) {
    int count = 0;
    for (int slot = 0; slot < snapshots->count; slot++)
        count += snapshots->states[slot].mark != MARK_NONE;
    return count;
}
