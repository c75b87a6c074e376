#include "regions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "sanitizer.h"

enum { ALIGNMENT = 256, GUARD_BYTES = 1 << 20, PATTERN_BYTES = 16 << 20, PATTERN = 0xff };

typedef struct Region {
    struct Region *next;
    int owner;
    uint8_t *pages, *start; // it ends as near to the end of its pages as its alignment allows
    size_t page_bytes, bytes;
} Region;

static Region *regions;

// Regions are private mappings of this file, over and over. It grows as far as any has needed.
static int pattern_file(size_t bytes) {
    static int file = -1;
    static size_t filled;
    static uint8_t block[64 << 10];
    if (file < 0) {
        file = memfd_create("stand-in", MFD_CLOEXEC);
        memset(block, PATTERN, sizeof block);
    }
    for (; filled < bytes; filled += sizeof block)
        if (pwrite(file, block, sizeof block, (off_t)filled) != sizeof block)
            return -1;
    return file;
}

static void mark_padding(const Region *region, void (*mark)(const void *memory, size_t bytes)) {
    if (!mark)
        return;
    const uint8_t *end = region->start + region->bytes;
    mark(region->pages, region->start - region->pages);
    mark(end, region->pages + region->page_bytes - end);
}

void *region_allocate(int owner, size_t bytes) {
    const size_t page_bytes = ROUND_UP(bytes, (size_t)getpagesize()), all_bytes = page_bytes + 2 * GUARD_BYTES;
    uint8_t *all = mmap(NULL, all_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED)
        return NULL;
    uint8_t *pages = all + GUARD_BYTES;
    const int file = pattern_file(MIN(page_bytes, PATTERN_BYTES));
    const int access = owner == PINNED ? PROT_READ | PROT_WRITE : PROT_NONE;
    bool mapped = true;
    for (size_t at = 0; mapped && at < page_bytes; at += PATTERN_BYTES)
        mapped = mmap(pages + at, MIN(page_bytes - at, PATTERN_BYTES), access, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                      file, 0) != MAP_FAILED;
    Region *region = mapped ? malloc(sizeof *region) : NULL;
    if (!region) {
        munmap(all, all_bytes);
        return NULL;
    }
    *region = (Region){regions, owner, pages, pages + page_bytes - ROUND_UP(bytes, ALIGNMENT), page_bytes, bytes};
    regions = region;
    mark_padding(region, asan_poison);
    return region->start;
}

bool region_release(int owner, void *memory) {
    for (Region **link = &regions, *region; (region = *link); link = &region->next) {
        if (region->start == memory && region->owner == owner) {
            mark_padding(region, asan_unpoison);
            munmap(region->pages - GUARD_BYTES, region->page_bytes + 2 * GUARD_BYTES);
            *link = region->next;
            free(region);
            return true;
        }
    }
    return false;
}

bool region_holds(int owner, const void *memory, size_t bytes) {
    for (const Region *region = regions; region; region = region->next) {
        const uintptr_t offset = (uintptr_t)memory - (uintptr_t)region->start;
        if (region->owner == owner && offset <= region->bytes && bytes <= region->bytes - offset)
            return true;
    }
    return false;
}

uint64_t regions_total(int owner) {
    uint64_t total = 0;
    for (const Region *region = regions; region; region = region->next)
        total += region->owner == owner ? region->bytes : 0;
    return total;
}

static void protect(const Region *region, int access) {
    if (mprotect(region->pages, region->page_bytes, access) != 0)
        abort();
}

void regions_expose(int card) {
    for (const Region *region = regions; region; region = region->next)
        if (region->owner == card)
            protect(region, PROT_READ | PROT_WRITE);
}

static bool untouched(const uint8_t *from, const uint8_t *to) {
    uint8_t all = PATTERN;
    for (; from < to; from++)
        all &= *from;
    return all == PATTERN;
}

bool regions_hide(int card) {
    bool intact = true;
    for (const Region *region = regions; region; region = region->next) {
        if (region->owner != card)
            continue;
        intact &= untouched(region->pages, region->start) &&
                  untouched(region->start + region->bytes, region->pages + region->page_bytes);
        protect(region, PROT_NONE);
    }
    return intact;
}
