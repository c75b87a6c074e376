#include "memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "report.h"
#include "settings.h"

enum {
    MOST_REGIONS = 1 << 16,
    LDS_BYTES = 64 << 10,
    SCRATCH_BYTES = 16 << 20,
    PATTERN_BYTES = 16 << 20,
    SAMPLED_COPY_BYTES = 1 << 20, // larger copies are weights, which a count does not need
};

// NaN as any float, and an ordinary number as any float.
static const uint8_t FRESH[WORLDS] = {0xff, 0x3c};

pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;
static Region *regions[MOST_REGIONS]; // in order of address
static int region_count;
static uint64_t used[MOST_CARDS], uploads;

static void *map(void *at, size_t size, int flags, int file) {
    void *bytes = mmap(at, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    return allocated(bytes == MAP_FAILED ? NULL : bytes);
}

// Sampled launches store nothing, so there fresh memory stands for their results: noise that is near 1 in size as
// halves, and near 0.01 as floats.
static int new_pattern(int world) {
    const int file = memfd_create("fresh memory", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, PATTERN_BYTES) != 0)
        report("cannot make the pattern of fresh memory");
    uint32_t *words = memset(map(NULL, PATTERN_BYTES, MAP_SHARED, file), FRESH[world], PATTERN_BYTES);
    uint64_t state = 1;
    for (size_t i = 0; settings()->sample && i < PATTERN_BYTES / sizeof *words; i++) {
        state = state * 6364136223846793005 + 1;
        words[i] = (state >> 32 & 0x80ff80ff) | 0x3c003c00;
    }
    munmap(words, PATTERN_BYTES);
    return file;
}

// Private mappings of one pattern cost nothing until they are written, however large the pool.
static uint8_t *map_fresh(int world, uint8_t *bytes, size_t size) {
    static int patterns[WORLDS];
    patterns[world] = patterns[world] ?: new_pattern(world);
    bytes = bytes ?: map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    for (size_t at = 0; at < size; at += PATTERN_BYTES)
        map(bytes + at, MIN(size - at, PATTERN_BYTES), MAP_PRIVATE | MAP_FIXED, patterns[world]);
    return bytes;
}

static void give_own_memory(Region *region) {
    region->bytes[REAL] = map_fresh(REAL, region->bytes[REAL], region->reserved);
    region->bytes[TWIN] = map_fresh(TWIN, NULL, region->reserved);
    region->last_write = map(NULL, 2 * region->reserved * sizeof(uint32_t), MAP_PRIVATE | MAP_ANONYMOUS, -1);
    region->first_read = region->last_write + region->reserved;
}

static int regions_up_to(uint64_t address) {
    int low = 0;
    for (int high = region_count; low < high;) {
        const int middle = (low + high) / 2;
        if (regions[middle]->start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Region *memory_add(uint64_t start, uint64_t size, void *bytes, int owner) {
    if (region_count == MOST_REGIONS || (owner >= 0 && used[owner] + size > settings()->cards[owner].pool_bytes))
        return NULL;
    Region *region = allocated(malloc(sizeof *region));
    *region = (Region){start, size, {bytes, bytes}, .owner = owner, .reserved = size};
    if (owner >= 0)
        used[owner] += size;
    const int index = regions_up_to(start);
    memmove(&regions[index + 1], &regions[index], sizeof *regions * (region_count++ - index));
    return regions[index] = region;
}

// Only now can a card's own memory be put at its address, since the runtime has meanwhile mapped its device there.
void memory_map(Region *region, int card, bool is_mapped) {
    if (region->owner >= 0 && !region->last_write)
        give_own_memory(region);
    region->mapped_to = (region->mapped_to & ~(1U << card)) | (uint32_t)is_mapped << card;
}

void memory_remove(Region *region) {
    const int next = regions_up_to(region->start);
    memmove(&regions[next - 1], &regions[next], sizeof *regions * (region_count-- - next));
    if (region->owner >= 0)
        used[region->owner] -= region->reserved;
    if (region->last_write) { // the runtime unmaps the real bytes
        munmap(region->bytes[TWIN], region->reserved);
        munmap(region->last_write, 2 * region->reserved * sizeof(uint32_t));
    }
    for (uint64_t word = 0; region->program && word < region->reserved / 4; word++)
        instruction_free(region->program[word]);
    free(region->program);
    free(region);
}

uint64_t memory_used(int card) {
    return used[card];
}

uint64_t memory_uploads(void) {
    return uploads;
}

bool memory_is_sampling(void) {
    return settings()->sample && used[0] >= settings()->sample_from_bytes;
}

Region *memory_find(uint64_t address) {
    const int count = regions_up_to(address);
    return count && address - regions[count - 1]->start < regions[count - 1]->reserved ? regions[count - 1] : NULL;
}

Region *memory_reach(int card, uint64_t address, uint64_t size) {
    Region *region = memory_find(address);
    if (!region)
        report("out of range: nothing is allocated at %#" PRIx64, address);
    if (address + size > region->start + region->size)
        report("out of range: %" PRIu64 " bytes at offset %" PRIu64 " of an allocation of %" PRIu64, size,
               address - region->start, region->size);
    if (!(region->mapped_to >> card & 1))
        report("out of range: %#" PRIx64 " is not mapped to card %d", address, card);
    return region;
}

void *memory_real_bytes(int card, uint64_t address, uint64_t size) {
    const Region *region = memory_reach(card, address, size);
    return region->bytes[REAL] + (address - region->start);
}

void memory_check_result(const uint8_t *real, const uint8_t *twin, size_t size) {
    if (memcmp(real, twin, size) == 0)
        return;
    for (size_t i = 0; i < size; i++)
        if (real[i] != twin[i] && (real[i] != FRESH[REAL] || twin[i] != FRESH[TWIN]))
            report("uninitialised memory: a result for the host was computed from it");
}

void memory_copy(int card, uint64_t to, uint64_t from, uint64_t size) {
    const Region *target = memory_reach(card, to, size), *source = memory_reach(card, from, size);
    const uint64_t to_offset = to - target->start, from_offset = from - source->start;
    uploads += source->owner < 0;
    if (target->owner < 0)
        memory_check_result(source->bytes[REAL] + from_offset, source->bytes[TWIN] + from_offset, size);
    else if (size > SAMPLED_COPY_BYTES && memory_is_sampling())
        return;
    for (int world = 0; world < (target->owner < 0 ? 1 : WORLDS); world++)
        memmove(target->bytes[world] + to_offset, source->bytes[world] + from_offset, size);
}

void memory_fill(int card, uint64_t to, uint32_t word, uint64_t size) {
    const Region *target = memory_reach(card, to, size);
    for (int world = 0; world < WORLDS; world++)
        for (uint64_t at = 0; at < size; at += sizeof word)
            memcpy(target->bytes[world] + (to - target->start) + at, &word, sizeof word);
}

void memory_accept_from_host(int card, uint64_t address, uint64_t size) {
    const Region *region = memory_reach(card, address, size);
    memmove(region->bytes[TWIN] + (address - region->start), region->bytes[REAL] + (address - region->start), size);
}

Region *memory_fresh_local(Local kind, uint32_t size) {
    static Region locals[LOCAL_KINDS] = {{.reserved = LDS_BYTES, .was_stored_to = true}, {.reserved = SCRATCH_BYTES}};
    Region *local = &locals[kind];
    if (size > local->reserved)
        report("a workgroup asks for %u bytes of %s", size, kind == LOCAL_LDS ? "LDS" : "scratch");
    if (!local->last_write)
        give_own_memory(local);
    for (int world = 0; world < WORLDS; world++)
        memset(local->bytes[world], FRESH[settings()->sample ? TWIN : world], size);
    local->size = size;
    return local;
}
