// Growing a graph's lists. Running out of memory fails the builder.
#pragma once

#include "base/buffer.h"
#include "model/graph/builder.h"

// Makes room for the entry at `index`. `list` is the address of the list's pointer.
bool builder_reserve(Builder *b, void *list, size_t *room, int index, size_t entry_bytes);
#define HAS_ROOM(b, list, room, index) builder_reserve(b, (void *)&(list), &(room), index, sizeof *(list))

// Gives the new entry's id, which is never 0 unless the builder has failed.
#define APPEND(b, list, room, count, entry) \
    ((count) = MAX(count, 1), HAS_ROOM(b, list, room, count) ? ((list)[count] = (entry), (count)++) : 0)
