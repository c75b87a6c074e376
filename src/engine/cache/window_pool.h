// The pages of the sliding-window layers. A running sequence holds only those that its next rows can see, and a
// snapshot pins those that a sequence which resumes there would see.
//
// A page has one writer for life, and grows only at its end. Whole pages can therefore be shared, and a sequence that
// resumes inside a page goes on in a copy. Drafts need no pages of their own: they lie past every snapshot.
#pragma once

#include "engine/cache/block_table.h"

typedef struct {
    int holders;  // running sequences
    int pins;     // snapshots
    BlockKey key; // set once a snapshot has pinned all of its tokens
} WindowPage;

typedef struct {
    int window; // tokens that a row sees, with its own; 0 if the model has no sliding layers
    WindowPage *pages;
    int capacity, held_count;
    int32_t *spare; // a stack, so that the pool's memory is touched only as far as it is needed
    int spare_count;
} WindowPool;

// Free the pool whatever the result.
bool window_pool_init(WindowPool *pool, int window, int capacity);
void window_pool_free(WindowPool *pool);

// The most pages that one row's window touches, with the row's own.
static inline int window_pages(int window) {
    return window ? DIVIDE_UP(window - 1, PAGE_TOKENS) + 1 : 0;
}

// A run of a sequence's page numbers.
typedef struct {
    int first, end;
} PageRange;

// The pages whose K and V a sequence needs in order to go on after `length` tokens.
static inline PageRange window_range(const WindowPool *pool, int length) {
    return pool->window ? (PageRange){MAX(0, length + 1 - pool->window) / PAGE_TOKENS, DIVIDE_UP(length, PAGE_TOKENS)}
                        : (PageRange){0};
}

// Pages that are spare, or would be if every snapshot were evicted.
static inline int window_pool_available(const WindowPool *pool) {
    return pool->capacity - pool->held_count;
}

// A spare page, which the caller then holds. The pool must have one.
int32_t window_pool_take(WindowPool *pool);
void window_pool_hold(WindowPool *pool, int32_t page);
void window_pool_let_go(WindowPool *pool, int32_t page);

// Lets go of the table's pages before page number `first`.
void window_pool_slide(WindowPool *pool, BlockTable *table, int first);

// Pins the table's window_range for `length`, and lists those pages in `out`.
void window_pool_pin(WindowPool *pool, BlockTable *table, int length, int32_t *out);
void window_pool_unpin(WindowPool *pool, int32_t page);
