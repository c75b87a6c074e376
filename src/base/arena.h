// Memory that is freed all at once, or back to a mark. A zeroed Arena is empty and ready.
#pragma once

#include <stddef.h>

// A copy of an Arena is a mark to rewind to.
typedef struct {
    struct ArenaBlock *block; // the newest
    size_t used;              // of that block
    size_t total;             // in all blocks
    size_t pins;
} Arena;

// Bytes aligned to 8, or NULL. The first leaves them unset.
void *arena_allocate(Arena *arena, size_t size);
void *arena_zeroed(Arena *arena, size_t size);
void *arena_copy(Arena *arena, const void *data, size_t size);

// Frees what was allocated since `mark`, unless the arena has been pinned since.
void arena_rewind(Arena *arena, Arena mark);

// Says that older memory now points into newer.
static inline void arena_pin(Arena *arena) {
    arena->pins++;
}

void arena_free(Arena *arena);
