#include "engine/cache/tree.h"

#include <stdlib.h>

bool tree_init(Tree *tree, int capacity, Storage *storage, Offload *offload, const int64_t *now) {
    *tree = (Tree){storage, offload, now, calloc((size_t)capacity, sizeof(Page)), .capacity = capacity};
    TAILQ_INIT(&tree->idle);
    return tree->pages != NULL;
}

void tree_free(Tree *tree) {
    free(tree->pages);
}

static int index_of(const Tree *tree, const Page *page) {
    ASSUME(tree->pages);
    return (int)(page - tree->pages);
}

static int pages_held(const BlockTable *table) {
    return DIVIDE_UP(table->held, PAGE_TOKENS);
}

static Page *page_of(const Tree *tree, const BlockTable *table, int number) {
    ASSUME(tree->pages);
    return number < 0 ? (Page *)&tree->root : &tree->pages[table->pages[number]];
}

static void let_go(Tree *tree, Page *page) {
    if (--page->users)
        return;
    tree->held_count--;
    if (tree->keeps_nothing) {
        LIST_REMOVE(page, sibling);
        LIST_INSERT_HEAD(&tree->spare, page, sibling);
        return;
    }
    page->used = *tree->now;
    page->persisted = false;
    TAILQ_INSERT_TAIL(&tree->idle, page, idle_link);
    tree->idle_count++;
}

// Makes `page` the one with the block table's next position, in place of any that it holds part of.
static void move_to(Tree *tree, BlockTable *table, Page *page) {
    const int number = table->held / PAGE_TOKENS;
    if (page->users++ == 0) {
        TAILQ_REMOVE(&tree->idle, page, idle_link);
        tree->idle_count--;
        tree->held_count++;
    }
    if (number < pages_held(table))
        let_go(tree, page_of(tree, table, number));
    table->pages[number] = index_of(tree, page);
}

// Of the pages that could have the block table's next position, the one that agrees with most of it up to `end`.
static Page *best_next(const Tree *tree, const BlockTable *table, int end, int *shared) {
    const int number = table->held / PAGE_TOKENS, start = number * PAGE_TOKENS;
    Page *best = NULL, *page;
    *shared = 0;
    LIST_FOREACH (page, &page_of(tree, table, number - 1)->children, sibling) {
        if (!number &&
            !hash_equals(&page->key.before, block_table_scope(table))) // the root has every scope's first pages
            continue;
        const int count = tokens_shared(page->key.tokens, table->tokens + start, MIN(page->key.count, end - start));
        if (count > *shared && !page->forgotten) {
            *shared = count;
            best = page;
        }
    }
    return best;
}

void tree_follow(Tree *tree, BlockTable *table, int end) {
    while (table->held < end) {
        int shared;
        Page *page = best_next(tree, table, end, &shared);
        if (!page)
            return;
        const int reach = page->key.start + MIN(shared, page->written);
        if (reach <= table->held)
            return;
        move_to(tree, table, page);
        table->held = reach;
    }
}

bool tree_goes_on(const Tree *tree, const BlockTable *table) {
    if (!table->held || table->held == table->length)
        return false;
    const Page *last = page_of(tree, table, pages_held(table) - 1);
    return table->held % PAGE_TOKENS ? block_key_length(&last->key) > table->held : !LIST_EMPTY(&last->children);
}

// A page is useless without its ancestors, so among pages of one age the deeper must go first.
static void offload_page(Tree *tree, const Page *page, OffloadTier tier) {
    const Rank rank = {1 / (1 + page->key.start * 1e-6), page->used};
    if (page->proven)
        offload_put(tree->offload, &page->key, rank, index_of(tree, page), tier);
}

static void prune(Tree *tree, Page *leaf) {
    LIST_REMOVE(leaf, sibling);
    TAILQ_REMOVE(&tree->idle, leaf, idle_link);
    tree->idle_count--;
}

void tree_drop_idle(Tree *tree, OwnerTag owner) {
    for (Page *page = TAILQ_FIRST(&tree->idle), *next; page; page = next) {
        next = TAILQ_NEXT(page, idle_link);
        if (!block_key_belongs_to(&page->key, owner))
            continue;
        prune(tree, page);
        LIST_INSERT_HEAD(&tree->spare, page, sibling);
    }
}

// Makes one more page spare: a fresh one, or else the least recently used. False when every other is held.
static bool add_spare(Tree *tree) {
    Page *page = tree->filled < tree->capacity ? &tree->pages[tree->filled++] : NULL;
    if (!page && !TAILQ_EMPTY(&tree->idle)) {
        page = TAILQ_FIRST(&tree->idle);
        offload_page(tree, page, TIER_HOST);
        prune(tree, page);
    }
    if (page)
        LIST_INSERT_HEAD(&tree->spare, page, sibling);
    return page;
}

bool tree_reserve(Tree *tree) {
    return !LIST_EMPTY(&tree->spare) || add_spare(tree);
}

void tree_reserve_ahead(Tree *tree, int now, int soon) {
    if (tree_available(tree) - tree->idle_count < now)
        while (tree_available(tree) - tree->idle_count < soon && add_spare(tree)) {
        }
}

// A page that is in no list, with a copy of the block table's `number`th if `copies`. One must be available.
static Page *take_spare(Tree *tree, const BlockTable *table, int number, bool copies) {
    tree_reserve(tree);
    Page *page = LIST_FIRST(&tree->spare);
    ASSUME(page);
    LIST_REMOVE(page, sibling);
    *page = (Page){.forgotten = tree->keeps_nothing};
    if (copies)
        tree->storage->copy(tree->storage, BLOCK_PAGE, table->pages[number], index_of(tree, page));
    return page;
}

// Puts a page where it could have the block table's next position.
static void graft(Tree *tree, const BlockTable *table, Page *page) {
    LIST_INSERT_HEAD(&page_of(tree, table, table->held / PAGE_TOKENS - 1)->children, page, sibling);
    TAILQ_INSERT_TAIL(&tree->idle, page, idle_link);
    tree->idle_count++;
}

// Moves the table to a new page, with a copy of what it has of its last one.
static Page *branch(Tree *tree, BlockTable *table) {
    const int kept = table->held % PAGE_TOKENS;
    Page *page = take_spare(tree, table, table->held / PAGE_TOKENS, kept);
    page->written = kept;
    graft(tree, table, page);
    move_to(tree, table, page);
    return page;
}

// The table's last page if the table can go on in it, because it has room and no other has gone on there; or NULL.
static Page *open_page(const Tree *tree, const BlockTable *table) {
    const int kept = table->held % PAGE_TOKENS;
    Page *page = kept ? page_of(tree, table, table->held / PAGE_TOKENS) : NULL;
    return page && page->key.count == kept ? page : NULL;
}

int tree_reach(const Tree *tree, const BlockTable *table) {
    const int pages = table->held / PAGE_TOKENS + (open_page(tree, table) != NULL) + tree_available(tree);
    return MAX(table->held, pages * PAGE_TOKENS);
}

void tree_extend(Tree *tree, BlockTable *table, int end) {
    while (table->held < end) {
        int shared;
        best_next(tree, table, end, &shared);
        if (shared > table->held % PAGE_TOKENS)
            return;
        Page *page = open_page(tree, table) ?: branch(tree, table);
        table->held = MIN(end, ROUND_UP(table->held + 1, PAGE_TOKENS));
        page->key = block_table_key(table, table->held);
        page->proven = false;
    }
}

void tree_commit(Tree *tree, const BlockTable *table) {
    for (int number = pages_held(table) - 1; number >= 0; number--) {
        Page *page = page_of(tree, table, number);
        const int count = MIN(PAGE_TOKENS, table->held - page->key.start);
        if (page->written >= count)
            return;
        page->written = count;
    }
}

bool tree_take_draft_blocks(Tree *tree, const BlockTable *table, bool last_is_new, int end, DraftBlocks *blocks) {
    const int last = pages_held(table) - 1, first = last + last_is_new, count = DIVIDE_UP(end, PAGE_TOKENS) - first;
    if (count > tree_available(tree))
        return false;
    *blocks = (DraftBlocks){first, .count = count};
    for (int i = 0; i < count; i++)
        blocks->pages[i] = index_of(tree, take_spare(tree, table, last, first + i == last));
    tree->held_count += count;
    return true;
}

void draft_blocks_swap(DraftBlocks *blocks, BlockTable *table) {
    for (int i = 0; i < blocks->count; i++) {
        const int32_t page = table->pages[blocks->first + i];
        table->pages[blocks->first + i] = blocks->pages[i];
        blocks->pages[i] = page;
    }
}

// Where the tree has the same tokens already, the block table follows it, and what it wrote is dropped.
void tree_settle(Tree *tree, BlockTable *table, DraftBlocks *blocks, int end) {
    bool grafted[COUNT_OF(blocks->pages)] = {0};
    tree->held_count -= blocks->count;
    while (table->held < end) {
        const int number = table->held / PAGE_TOKENS, drafted = number - blocks->first,
                  stop = MIN(end, (number + 1) * PAGE_TOKENS);
        Page *written = &tree->pages[drafted < 0 ? table->pages[number] : blocks->pages[drafted]];
        tree_follow(tree, table, stop);
        if (table->held == stop)
            continue;
        if (drafted >= 0) {
            graft(tree, table, written);
            grafted[drafted] = true;
        }
        move_to(tree, table, written);
        table->held = stop;
        written->key = block_table_key(table, stop);
        written->written = written->key.count;
        written->proven = false;
    }
    for (int i = 0; i < blocks->count; i++)
        if (!grafted[i])
            LIST_INSERT_HEAD(&tree->spare, &tree->pages[blocks->pages[i]], sibling);
    *blocks = (DraftBlocks){0};
}

void tree_release(Tree *tree, BlockTable *table) {
    for (int number = pages_held(table) - 1; number >= 0; number--)
        let_go(tree, page_of(tree, table, number));
    table->held = 0;
}

void tree_prove(Tree *tree, const BlockTable *table) {
    for (int number = pages_held(table) - 1; number >= 0; number--) {
        Page *page = page_of(tree, table, number);
        if (block_key_length(&page->key) > table->held) // it holds another block table's tokens too
            continue;
        if (page->proven)
            return;
        page->proven = true;
    }
}

int tree_forget(Tree *tree, const BlockTable *table, int position) {
    for (int number = 0; number < pages_held(table); number++) {
        Page *page = page_of(tree, table, number);
        if (!page->proven)
            position = MIN(position, page->key.start);
        if (block_key_length(&page->key) > position) {
            page->forgotten = true;
            page->proven = false;
        }
    }
    return position;
}

bool tree_persist_one(Tree *tree) {
    Page *page;
    TAILQ_FOREACH_REVERSE (page, &tree->idle, IdlePages, idle_link)
        if (!page->persisted) {
            page->persisted = true;
            offload_page(tree, page, TIER_DISK);
            return true;
        }
    return false;
}
