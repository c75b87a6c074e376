// The pool of KV pages, as a tree of prefixes: a page's children are the pages that have been seen to follow it.
// Running sequences write straight into the tree, so what one has computed serves any other from the next step on.
// A page only ever grows at its end. A sequence that parts from one midway goes on in a copy.
#pragma once

#include <sys/queue.h>

#include "engine/cache/offload.h"

typedef struct Page {
    BlockKey key;
    int written; // how many of the key's tokens the page has; the rest are in the step being planned
    int users;   // block tables that hold it; each also holds all of its ancestors
    int64_t used;
    bool proven;    // finite logits have come from it. Only then may it leave the device.
    bool forgotten; // no further block table may take it
    bool persisted; // offered to the disk since it was last used
    LIST_HEAD(, Page) children;
    LIST_ENTRY(Page) sibling;
    TAILQ_ENTRY(Page) idle_link;
} Page;

typedef struct {
    Storage *storage;
    Offload *offload; // takes the pages that are evicted
    const int64_t *now;
    Page *pages, root;
    int capacity, filled;    // pages from `filled` on have never been used
    LIST_HEAD(, Page) spare; // the other free pages, linked as siblings
    // Pages with no user, least recently used first. A child always comes before its parent, so the first is a leaf.
    TAILQ_HEAD(IdlePages, Page) idle;
    int idle_count, held_count;
    bool keeps_nothing; // every page is forgotten from the start, and is free again once it is let go of
} Tree;

// The tree must not move afterwards. Free it whatever the result.
bool tree_init(Tree *tree, int capacity, Storage *storage, Offload *offload, const int64_t *now);
void tree_free(Tree *tree);

// Pages that are free or could be evicted.
static inline int tree_available(const Tree *tree) {
    return tree->capacity - tree->held_count;
}

// Lets the block table hold as much of its first `end` tokens as the tree has.
void tree_follow(Tree *tree, BlockTable *table, int end);

// Whether the block table holds something, and the tree goes on from there with a token that is not the block table's.
bool tree_goes_on(const Tree *tree, const BlockTable *table);

// How many positions the table could hold if it took every available page.
int tree_reach(const Tree *tree, const BlockTable *table);

// After tree_follow, lets the table hold pages to write the rest of its first `end` tokens into, which must be within
// its reach. It stops short where another table is about to write the same token.
void tree_extend(Tree *tree, BlockTable *table, int end);

// Makes sure of a spare page, by evicting if need be. False when every page is held.
bool tree_reserve(Tree *tree);

// If fewer than `now` pages are free, evicts until `soon` are, or all that can be.
void tree_reserve_ahead(Tree *tree, int now, int soon);

// Notes that the device has filled the pages that tree_extend gave the table.
void tree_commit(Tree *tree, const BlockTable *table);

// Pages outside the tree, for drafts: their tokens are not yet known to follow. A zeroed one has no pages.
typedef struct {
    int first, count; // the run of the table's page numbers that the pages stand in for
    int32_t pages[2];
} DraftBlocks;

// Gives a table that holds all of its tokens the pages to write from the last of them up to `end`. If the table is
// about to write that token, no other can extend its page in this step, and the drafts go on there; otherwise they go
// on in a copy. False when every page is held.
bool tree_take_draft_blocks(Tree *tree, const BlockTable *table, bool last_is_new, int end, DraftBlocks *blocks);

// Puts the draft blocks into the table, or takes them out again. The tree must never see them there.
void draft_blocks_swap(DraftBlocks *blocks, BlockTable *table);

// Once the device has written the table's tokens up to `end`, lets the table hold them, and ends its draft blocks.
void tree_settle(Tree *tree, BlockTable *table, DraftBlocks *blocks, int end);

void tree_release(Tree *tree, BlockTable *table);

// Marks the table's pages as proven: its last logits were finite, so all of its K and V are.
void tree_prove(Tree *tree, const BlockTable *table);

// Hides the block table's pages from `position` on, or from the first that is not proven. Returns where that began.
int tree_forget(Tree *tree, const BlockTable *table, int position);

// Frees each of the owner's pages that has no user, and offloads none.
void tree_drop_idle(Tree *tree, OwnerTag owner);

// Offers one more idle page to the disk, most recent first. False when none is left.
bool tree_persist_one(Tree *tree);
