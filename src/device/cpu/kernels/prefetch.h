// Weights, pages and state come from memory once, and in order.
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/vector.h"

enum { STREAM_DISTANCE = 4096, NUDGE_DISTANCE = 2048, NUDGE_BYTES = 256 };

// For a kernel that does little but read, which the hardware's own prefetcher falls behind. Zen 4's needs only a nudge,
// and asking for every line costs it a third of its rate.
INLINE void prefetch_stream(const void *at, int bytes) {
#ifdef __x86_64__
    if (__builtin_cpu_is("amdfam19h")) {
        UNROLLED (nudge, DIVIDE_UP(bytes, NUDGE_BYTES)) {
            __builtin_prefetch((const char *)at + NUDGE_DISTANCE + nudge * NUDGE_BYTES, 0, TO_SECOND_LEVEL);
        }
        return;
    }
#endif
    UNROLLED (line, DIVIDE_UP(bytes, CACHE_LINE_BYTES)) {
        __builtin_prefetch((const char *)at + STREAM_DISTANCE + line * CACHE_LINE_BYTES);
    }
}

// For a kernel that computes on one piece, during which memory would idle: brings some of the next piece to the
// second-level cache. Callers spread these evenly through their work, since a burst stalls them.
INLINE void prefetch_next(const void *at, int bytes) {
    UNROLLED (line, DIVIDE_UP(bytes, CACHE_LINE_BYTES)) {
        __builtin_prefetch((const char *)at + line * CACHE_LINE_BYTES, 0, TO_SECOND_LEVEL);
    }
}

// Each row of a tile's destination is far from the last, where no hardware prefetcher looks.
INLINE void prefetch_destination(Destination destination, int first_row) {
    if (destination.first)
        UNROLLED (r, TILE_ROWS) {
            prefetch_next(destination.first + (first_row + r) * destination.stride, PANEL_ROWS * sizeof(float));
        }
}
