// Growing a graph's lists. Running out of memory fails the builder.
#pragma once

#include "base/buffer.h"
#include "model/graph/builder.h"

// Makes room for the entry at `index`.
#define HAS_ROOM(b, list, room, index) \
    (!(b)->failed && (ARRAY_RESERVE(list, room, (size_t)(index) + 1) || !((b)->failed = !FAIL_MEMORY((b)->err))))

// Gives the new entry's id, which is never 0 unless the builder has failed.
#define APPEND(b, list, room, count, entry) \
    ((count) = MAX(count, 1), HAS_ROOM(b, list, room, count) ? ((list)[count] = (entry), (count)++) : 0)
