// The device's states of GDN state. One that no running sequence owns keeps a snapshot for later ones.
//
// A snapshot is worth the tokens that it saves over the one before it, times the chance that a prompt resumes there.
// Evicting one thus raises the worth of the next, and an old conversation is thinned out before it is dropped.
#pragma once

#include "engine/cache/offload.h"

// Why a prompt may resume at a position, least likely first.
typedef enum {
    MARK_NONE,
    MARK_INTERVAL, // inside a long message
    MARK_MESSAGE,  // a message opens
    MARK_FORK,     // two prompts have parted
    MARK_TIP,      // the conversation's next turn is expected to
} Mark;

typedef struct {
    Mark mark; // MARK_NONE when it holds no snapshot
    BlockKey key;
    int previous; // the nearest snapshot of a shorter prefix, or NO_STATE
    int64_t used;
    int users;      // a sequence that owns it, or those that have yet to read it
    bool unwritten; // until the step being planned has run
    bool persisted; // offered to the disk since it was last used
} State;

typedef struct {
    Offload *offload; // takes the snapshots that are evicted
    const int64_t *now;
    State *states;
    int count;
} Snapshots;

// Free it whatever the result.
bool snapshots_init(Snapshots *snapshots, int count, Offload *offload, const int64_t *now);
void snapshots_free(Snapshots *snapshots);

// The longest snapshot of at most `limit` of the block table's tokens, or NO_STATE.
int snapshots_find(const Snapshots *snapshots, BlockTable *table, int limit);
int snapshots_length(const Snapshots *snapshots, int state); // 0 for NO_STATE

// The block table resumes after `length` tokens, and its own tip is at `tip`.
void snapshots_note_resume(Snapshots *snapshots, BlockTable *table, int length, int tip);

// A state for a sequence's running state, with one user; NO_STATE if all have users.
int snapshots_take(Snapshots *snapshots);

// A state that the next step must save the state after `length` tokens into, or NO_STATE if that is not worth one.
int snapshots_offer(Snapshots *snapshots, BlockTable *table, int length, Mark mark);
void snapshots_commit(Snapshots *snapshots);

// Turns a sequence's own state, which holds the state after `length` tokens, into a snapshot.
void snapshots_adopt(Snapshots *snapshots, BlockTable *table, int length, int state);

// Drops the block table's snapshots of `length` tokens or more.
void snapshots_forget(Snapshots *snapshots, BlockTable *table, int length);
void snapshots_drop_all(Snapshots *snapshots, OwnerTag owner);

// Offers one more snapshot to the disk, best first. False when none is left.
bool snapshots_persist_one(Snapshots *snapshots);

int snapshots_kept(const Snapshots *snapshots);
