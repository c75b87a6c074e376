#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

#ifdef __SANITIZE_ADDRESS__
enum { BLOCK_BYTES = 1 }; // a block for each allocation, so that the sanitizer sees its bounds and lifetime
#else
enum { BLOCK_BYTES = 64 << 10 };
#endif

typedef struct ArenaBlock {
    struct ArenaBlock *older;
    size_t capacity;
    char bytes[];
} ArenaBlock;

void *arena_allocate(Arena *arena, size_t size) {
    size = ROUND_UP(size, 8);
    if (!arena->block || size > arena->block->capacity - arena->used) {
        const size_t capacity = MAX(size, BLOCK_BYTES);
        ArenaBlock *block = malloc(sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = arena->block;
        block->capacity = capacity;
        arena->block = block;
        arena->used = 0;
        arena->total += capacity;
    }
    void *bytes = arena->block->bytes + arena->used;
    arena->used += size;
    return bytes;
}

void *arena_zeroed(Arena *arena, size_t size) {
    void *bytes = arena_allocate(arena, size);
    return bytes ? memset(bytes, 0, size) : NULL;
}

void *arena_copy(Arena *arena, const void *data, size_t size) {
    void *bytes = arena_allocate(arena, size);
    return bytes && size ? memcpy(bytes, data, size) : bytes;
}

void arena_rewind(Arena *arena, Arena mark) {
    if (arena->pins != mark.pins)
        return;
    while (arena->block != mark.block) {
        ArenaBlock *block = arena->block;
        arena->block = block->older;
        free(block);
    }
    *arena = mark;
}

void arena_free(Arena *arena) {
    arena_rewind(arena, (Arena){.pins = arena->pins});
}
