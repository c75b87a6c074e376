// The device's recurrent states. A state that no running sequence owns keeps a snapshot: what a later sequence needs,
// beside the tree's pages, to resume at one position. That is the recurrent layers' state, and the window of the
// sliding layers. A model that has only sliding layers has states of 0 bytes.
//
// A snapshot is worth the tokens that it saves over the one before it, times the chance that a prompt resumes there.
// Evicting one thus raises the worth of the next, and an old conversation is thinned out before it is dropped.
#pragma once

#include "engine/cache/offload.h"
#include "engine/cache/window_pool.h"

// Why a prompt may resume at a position, least likely first.
typedef enum {
    MARK_NONE,
    MARK_INTERVAL, // inside a long message
    MARK_MESSAGE,  // a message opens
    MARK_FORK,     // two prompts have parted
    MARK_TIP,      // the conversation's next turn is expected to resume here
} Mark;

typedef struct {
    Mark mark; // MARK_NONE when the state holds no snapshot
    BlockKey key;
    int previous; // the nearest snapshot of a shorter prefix, or NO_STATE
    int64_t used;
    int users;      // the sequence that owns the state, or those that have yet to read it
    bool unwritten; // until the step being planned has run
    int persisted;  // how many of its blocks have been offered to the disk since it was last used
} State;

typedef struct {
    Offload *const *offloads; // by BlockKind; they take the snapshots that are evicted
    WindowPool *windows;
    const int64_t *now;
    State *states;
    int32_t *pinned; // [count, window_pages]: each snapshot's pages in the window pool
    int count;
} Snapshots;

// Free the snapshots whatever the result.
bool snapshots_init(Snapshots *snapshots, int count, Offload *const *offloads, WindowPool *windows, const int64_t *now);
void snapshots_free(Snapshots *snapshots);

// The longest snapshot of at most `limit` of the table's tokens, or NO_STATE.
int snapshots_find(const Snapshots *snapshots, BlockTable *table, int limit);
int snapshots_length(const Snapshots *snapshots, int state); // 0 for NO_STATE

// A snapshot's window pages: those of the window_range for its length.
int32_t *snapshots_window(const Snapshots *snapshots, int state);

// Notes that the table resumes after `length` tokens, and that its own tip is at `tip`.
void snapshots_note_resume(Snapshots *snapshots, BlockTable *table, int length, int tip);

// A state for a sequence to run in, with one user; NO_STATE if all have users.
int snapshots_take(Snapshots *snapshots);

// Evicts snapshots until the window pool has a spare page. False if no eviction would give it one.
bool snapshots_reserve_window_page(Snapshots *snapshots);

// The state into which the next step must save a snapshot after `length` tokens, or NO_STATE if none is worth taking.
int snapshots_offer(Snapshots *snapshots, BlockTable *table, int length, Mark mark);
void snapshots_commit(Snapshots *snapshots);

// Turns a sequence's own state, which has taken in `length` tokens, into a snapshot.
void snapshots_adopt(Snapshots *snapshots, BlockTable *table, int length, int state);

// Drops the table's snapshots of `length` tokens or more.
void snapshots_forget(Snapshots *snapshots, BlockTable *table, int length);
void snapshots_drop_all(Snapshots *snapshots, OwnerTag owner);

// Offers one more block of a snapshot to the disk, best snapshot first, and gives its kind. False when none is left.
bool snapshots_persist_one(Snapshots *snapshots, BlockKind *kind);

int snapshots_kept(const Snapshots *snapshots);
