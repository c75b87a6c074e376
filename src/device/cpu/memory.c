#include "device/cpu/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/buffer.h"
#include "base/sizes.h"
#include "base/system_memory.h"

enum { HUGE_PAGE = 2 << 20, LARGEST_PAGE = 64 << 10, WEIGHTS_REGION = 64 << 20 };

// calloc leaves large blocks untouched, which aligned_alloc with memset would not.
static uint8_t *allocate_aligned(Memory *memory, size_t bytes, size_t alignment, Error *err) {
    uint8_t *start =
        ARRAY_RESERVE(memory->allocations, memory->capacity, memory->count + 1) ? calloc(1, bytes + alignment) : NULL;
    if (!start) {
        error_set(err, ERROR_MEMORY, "out of memory: cannot allocate %.1f MiB", (double)bytes / (1 << 20));
        return NULL;
    }
    memory->allocations[memory->count++] = start;
    return start + alignment - (uintptr_t)start % alignment;
}

// A page is only taken when it is first touched, so a buffer wastes at most part of one. Where a limit counts
// untouched memory too, the plan has no room for that, nor for the ends of regions of weights.
static uint8_t *allocate_huge(Memory *memory, size_t bytes, Error *err) {
    uint8_t *start = allocate_aligned(memory, bytes, system_limits_mappings() ? LARGEST_PAGE : HUGE_PAGE, err);
    if (start)
        madvise(start, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE); // only a hint
    return start;
}

void *memory_allocate(Memory *memory, size_t bytes, Error *err) {
    return bytes >= HUGE_PAGE ? allocate_huge(memory, bytes, err)
                              : allocate_aligned(memory, bytes, CACHE_LINE_BYTES, err);
}

void *memory_allocate_weights(Memory *memory, size_t bytes, Error *err) {
    if (system_limits_mappings())
        return memory_allocate(memory, bytes, err);
    bytes = ROUND_UP(bytes, CACHE_LINE_BYTES);
    if (bytes > memory->weights_left) {
        // Room for several like it, so that the part-used huge page at each region's end stays a small share.
        const size_t size =
            ROUND_UP(MAX(MIN(8 * bytes, bytes + 8 * (size_t)WEIGHTS_REGION), WEIGHTS_REGION), HUGE_PAGE);
        uint8_t *region = allocate_huge(memory, size, err);
        if (!region)
            return NULL;
        memory->weights_next = region;
        memory->weights_left = size;
    }
    memory->weights_next += bytes;
    memory->weights_left -= bytes;
    return memory->weights_next - bytes;
}

void memory_release(Memory *memory) {
    for (size_t i = 0; i < memory->count; i++)
        free(memory->allocations[i]);
    free((void *)memory->allocations);
    *memory = (Memory){0};
    malloc_trim(0); // or the C library keeps the smaller blocks resident, and another model cannot be planned into them
}
