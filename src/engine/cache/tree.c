#include "engine/cache/tree.h"

#include <stdlib.h>

bool tree_init(Tree *tree, int capacity, Storage *storage, Shelf *shelf, const int64_t *now) {
    *tree = (Tree){storage, shelf, now, calloc((size_t)capacity, sizeof(Page)), .capacity = capacity};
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

static int pages_held(const Trail *trail) {
    return DIVIDE_UP(trail->held, PAGE_TOKENS);
}

static Page *page_of(const Tree *tree, const Trail *trail, int number) {
    ASSUME(tree->pages);
    return number < 0 ? (Page *)&tree->root : &tree->pages[trail->pages[number]];
}

static void let_go(Tree *tree, Page *page) {
    if (--page->users)
        return;
    page->used = *tree->now;
    page->persisted = false;
    TAILQ_INSERT_TAIL(&tree->idle, page, idle_link);
    tree->idle_count++;
    tree->held_count--;
}

// Makes `page` the one with the trail's next position, in place of any that it holds part of.
static void move_to(Tree *tree, Trail *trail, Page *page) {
    const int number = trail->held / PAGE_TOKENS;
    if (page->users++ == 0) {
        TAILQ_REMOVE(&tree->idle, page, idle_link);
        tree->idle_count--;
        tree->held_count++;
    }
    if (number < pages_held(trail))
        let_go(tree, page_of(tree, trail, number));
    trail->pages[number] = index_of(tree, page);
}

// Of the pages that could have the trail's next position, the one that agrees with most of it up to `end`.
static Page *best_next(const Tree *tree, const Trail *trail, int end, int *shared) {
    const int number = trail->held / PAGE_TOKENS, start = number * PAGE_TOKENS;
    Page *best = NULL, *page;
    *shared = 0;
    LIST_FOREACH (page, &page_of(tree, trail, number - 1)->children, sibling) {
        if (!number && !key_equals(&page->label.before, trail_scope(trail))) // the root has every scope's first pages
            continue;
        const int count = tokens_shared(page->label.tokens, trail->tokens + start, MIN(page->label.count, end - start));
        if (count > *shared && !page->forgotten) {
            *shared = count;
            best = page;
        }
    }
    return best;
}

void tree_follow(Tree *tree, Trail *trail, int end) {
    while (trail->held < end) {
        int shared;
        Page *page = best_next(tree, trail, end, &shared);
        if (!page)
            return;
        const int reach = page->label.start + MIN(shared, page->written);
        if (reach <= trail->held)
            return;
        move_to(tree, trail, page);
        trail->held = reach;
    }
}

bool tree_goes_on(const Tree *tree, const Trail *trail) {
    if (!trail->held || trail->held == trail->length)
        return false;
    const Page *last = page_of(tree, trail, pages_held(trail) - 1);
    return trail->held % PAGE_TOKENS ? label_length(&last->label) > trail->held : !LIST_EMPTY(&last->children);
}

// A page is useless without its ancestors, so among pages of one age the deeper must go first.
static void shelve(Tree *tree, const Page *page, Tier tier) {
    const Rank rank = {1 / (1 + page->label.start * 1e-6), page->used};
    if (page->proven)
        shelf_put(tree->shelf, &page->label, rank, index_of(tree, page), tier);
}

static void prune(Tree *tree, Page *leaf) {
    LIST_REMOVE(leaf, sibling);
    TAILQ_REMOVE(&tree->idle, leaf, idle_link);
    tree->idle_count--;
}

void tree_drop_idle(Tree *tree, OwnerTag owner) {
    for (Page *page = TAILQ_FIRST(&tree->idle), *next; page; page = next) {
        next = TAILQ_NEXT(page, idle_link);
        if (!label_belongs_to(&page->label, owner))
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
        shelve(tree, page, TIER_HOST);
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

// A page that is in no list, with a copy of the trail's `number`th if `copies`; or NULL.
static Page *take_spare(Tree *tree, const Trail *trail, int number, bool copies) {
    if (!tree_reserve(tree))
        return NULL;
    Page *page = LIST_FIRST(&tree->spare);
    LIST_REMOVE(page, sibling);
    *page = (Page){0};
    if (copies)
        tree->storage->copy_page(tree->storage, trail->pages[number], index_of(tree, page));
    return page;
}

// Makes it a page that could have the trail's next position.
static void graft(Tree *tree, const Trail *trail, Page *page) {
    LIST_INSERT_HEAD(&page_of(tree, trail, trail->held / PAGE_TOKENS - 1)->children, page, sibling);
    TAILQ_INSERT_TAIL(&tree->idle, page, idle_link);
    tree->idle_count++;
}

// Moves the trail to a new page, with a copy of what it has of its last one.
static Page *branch(Tree *tree, Trail *trail) {
    const int kept = trail->held % PAGE_TOKENS;
    Page *page = take_spare(tree, trail, trail->held / PAGE_TOKENS, kept);
    if (page) {
        page->written = kept;
        graft(tree, trail, page);
        move_to(tree, trail, page);
    }
    return page;
}

bool tree_extend(Tree *tree, Trail *trail, int end) {
    while (trail->held < end) {
        const int number = trail->held / PAGE_TOKENS, kept = trail->held % PAGE_TOKENS;
        int shared;
        best_next(tree, trail, end, &shared);
        if (shared > kept)
            return true;
        Page *page = kept ? page_of(tree, trail, number) : NULL;
        if (!page || page->label.count > kept)
            page = branch(tree, trail);
        if (!page)
            return false;
        trail->held = MIN(end, (number + 1) * PAGE_TOKENS);
        page->label = trail_label(trail, trail->held);
        page->proven = false;
    }
    return true;
}

void tree_commit(Tree *tree, const Trail *trail) {
    for (int number = pages_held(trail) - 1; number >= 0; number--) {
        Page *page = page_of(tree, trail, number);
        const int count = MIN(PAGE_TOKENS, trail->held - page->label.start);
        if (page->written >= count)
            return;
        page->written = count;
    }
}

bool tree_lend(Tree *tree, const Trail *trail, bool last_is_new, int end, Loan *loan) {
    const int last = pages_held(trail) - 1, first = last + last_is_new, count = DIVIDE_UP(end, PAGE_TOKENS) - first;
    if (count > tree_available(tree))
        return false;
    *loan = (Loan){first, .count = count};
    for (int i = 0; i < count; i++)
        loan->pages[i] = index_of(tree, take_spare(tree, trail, last, first + i == last));
    tree->held_count += count;
    return true;
}

void loan_swap(Loan *loan, Trail *trail) {
    for (int i = 0; i < loan->count; i++) {
        const int32_t page = trail->pages[loan->first + i];
        trail->pages[loan->first + i] = loan->pages[i];
        loan->pages[i] = page;
    }
}

// Where the tree has the same tokens already, the trail follows it, and what it wrote is dropped.
void tree_settle(Tree *tree, Trail *trail, Loan *loan, int end) {
    bool grafted[COUNT_OF(loan->pages)] = {0};
    tree->held_count -= loan->count;
    while (trail->held < end) {
        const int number = trail->held / PAGE_TOKENS, lent = number - loan->first,
                  stop = MIN(end, (number + 1) * PAGE_TOKENS);
        Page *written = &tree->pages[lent < 0 ? trail->pages[number] : loan->pages[lent]];
        tree_follow(tree, trail, stop);
        if (trail->held == stop)
            continue;
        if (lent >= 0) {
            graft(tree, trail, written);
            grafted[lent] = true;
        }
        move_to(tree, trail, written);
        trail->held = stop;
        written->label = trail_label(trail, stop);
        written->written = written->label.count;
        written->proven = false;
    }
    for (int i = 0; i < loan->count; i++)
        if (!grafted[i])
            LIST_INSERT_HEAD(&tree->spare, &tree->pages[loan->pages[i]], sibling);
    *loan = (Loan){0};
}

void tree_release(Tree *tree, Trail *trail) {
    for (int number = pages_held(trail) - 1; number >= 0; number--)
        let_go(tree, page_of(tree, trail, number));
    trail->held = 0;
}

void tree_prove(Tree *tree, const Trail *trail) {
    for (int number = pages_held(trail) - 1; number >= 0; number--) {
        Page *page = page_of(tree, trail, number);
        if (label_length(&page->label) > trail->held) // it holds another trail's tokens too
            continue;
        if (page->proven)
            return;
        page->proven = true;
    }
}

int tree_forget(Tree *tree, const Trail *trail, int position) {
    for (int number = 0; number < pages_held(trail); number++) {
        Page *page = page_of(tree, trail, number);
        if (!page->proven)
            position = MIN(position, page->label.start);
        if (label_length(&page->label) > position) {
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
            shelve(tree, page, TIER_DISK);
            return true;
        }
    return false;
}
