#include "engine/cache/window_pool.h"

#include <stdlib.h>

bool window_pool_init(WindowPool *pool, int window, int capacity) {
    *pool = (WindowPool){.window = window,
                         .pages = calloc((size_t)capacity + 1, sizeof(WindowPage)),
                         .capacity = capacity,
                         .spare = calloc((size_t)capacity + 1, sizeof(int32_t))};
    for (; pool->spare && pool->spare_count < capacity; pool->spare_count++)
        pool->spare[pool->spare_count] = capacity - 1 - pool->spare_count;
    return pool->pages && pool->spare;
}

void window_pool_free(WindowPool *pool) {
    free(pool->pages);
    free(pool->spare);
}

static void spare_if_unused(WindowPool *pool, int32_t page) {
    if (!pool->pages[page].holders && !pool->pages[page].pins)
        pool->spare[pool->spare_count++] = page;
}

int32_t window_pool_take(WindowPool *pool) {
    const int32_t page = pool->spare[--pool->spare_count];
    window_pool_hold(pool, page);
    return page;
}

void window_pool_hold(WindowPool *pool, int32_t page) {
    pool->held_count += pool->pages[page].holders++ == 0;
}

void window_pool_let_go(WindowPool *pool, int32_t page) {
    pool->held_count -= --pool->pages[page].holders == 0;
    spare_if_unused(pool, page);
}

void window_pool_slide(WindowPool *pool, BlockTable *table, int first) {
    for (; table->window_first < first; table->window_first++)
        window_pool_let_go(pool, table->window_pages[table->window_first]);
}

void window_pool_pin(WindowPool *pool, BlockTable *table, int length, int32_t *out) {
    const PageRange range = window_range(pool, length);
    for (int number = range.first; number < range.end; number++) {
        WindowPage *page = &pool->pages[table->window_pages[number]];
        out[number - range.first] = table->window_pages[number];
        page->pins++;
        if ((number + 1) * PAGE_TOKENS <= length)
            page->key = block_table_key(table, (number + 1) * PAGE_TOKENS);
    }
}

void window_pool_unpin(WindowPool *pool, int32_t page) {
    pool->pages[page].pins--;
    spare_if_unused(pool, page);
}
