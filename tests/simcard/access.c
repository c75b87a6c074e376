// Loads, stores and atomics: their addresses, and the checks of range, of races and of fresh memory.
#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "base/sizes.h"
#include "report.h"
#include "wave.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `lane` is declared
#define EACH_LANE(lane, lanes) \
    for (uint32_t left_ = (lanes), lane; left_ && (lane = __builtin_ctz(left_), true); left_ &= left_ - 1)
// NOLINTEND(bugprone-macro-parentheses)

static uint64_t register_pair(const Registers *registers, int first) {
    return registers->s[first] | (uint64_t)registers->s[first + 1] << 32;
}

// Gives the lanes that take part. A scalar load is lane 0's.
static uint32_t find_addresses(const Wave *wave, int world, const Instruction *in, uint64_t addresses[LANES]) {
    const Registers *registers = &wave->registers[world];
    const int32_t *fields = in->fields;
    const int64_t offset = in->opcode->stride ? 0 : fields[FIELD_OFFSET];
    if (in->encoding == ENCODING_SMEM) {
        const uint32_t more = fields[FIELD_SOFFSET] == NULL_OPERAND ? 0 : registers->s[fields[FIELD_SOFFSET]];
        const uint64_t alignment = MIN(in->opcode->bytes, 4); // the hardware ignores the bits below it
        addresses[0] = (register_pair(registers, fields[FIELD_BASE]) + offset + more) & -alignment;
        return 1;
    }
    const uint32_t *low = registers->v[fields[FIELD_ADDRESS] - FIRST_VGPR], *high = low + LANES;
    if (in->encoding == ENCODING_DS) {
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = (uint32_t)(low[lane] + offset);
    } else if (in->encoding == ENCODING_SCRATCH) { // each lane has its own
        const uint32_t base = offset + (fields[FIELD_BASE] == NULL_OPERAND ? 0 : registers->s[fields[FIELD_BASE]]);
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = (wave->index * LANES + lane) * wave->launch->lane_scratch_bytes + base +
                              (fields[FIELD_HAS_ADDRESS] ? low[lane] : 0);
    } else if (fields[FIELD_BASE] == NULL_OPERAND) {
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = (low[lane] | (uint64_t)high[lane] << 32) + offset;
    } else {
        const uint64_t base = register_pair(registers, fields[FIELD_BASE]) + offset;
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = base + low[lane];
    }
    return registers->s[EXEC];
}

// The times at which an access is not ordered before one that is made `now`.
typedef struct {
    uint32_t now;
    uint32_t others_from, others_count; // by earlier workgroups of this launch
    uint32_t reads_from, writes_from;   // by other waves of this workgroup
} Unordered;

static Unordered unordered_for(const Wave *wave, bool in_lds) {
    const Times *times = &wave->launch->times;
    return (Unordered){times->stretch + 2 * wave->index, times->launch, in_lds ? 0 : times->workgroup - times->launch,
                       times->stretch, in_lds ? times->stretch : times->fence};
}

static inline uint32_t is_unordered(Unordered u, uint32_t time, uint32_t from) {
    return (time - u.others_from < u.others_count) | ((time >= from) & ((time ^ u.now) % STRETCH_TIMES > 1));
}

// Records one lane's access, and says whether it races. A byte keeps its earliest unordered read, since any later
// access that is ordered after that read is also ordered after the others.
static inline uint32_t record(uint32_t *restrict writes, uint32_t *restrict reads, int bytes, Access access,
                              Unordered u) {
    uint32_t races = 0;
    if (access == ACCESS_LOAD) {
#pragma omp simd reduction(| : races)
        for (int i = 0; i < bytes; i++) {
            races |= is_unordered(u, writes[i], u.writes_from);
            reads[i] = is_unordered(u, reads[i], u.reads_from) ? reads[i] : u.now;
        }
        return races;
    }
    const uint32_t atomic = access == ACCESS_ATOMIC;
#pragma omp simd reduction(| : races)
    for (int i = 0; i < bytes; i++) {
        races |= is_unordered(u, writes[i], u.writes_from) & ~(writes[i] & atomic);
        races |= is_unordered(u, reads[i], u.reads_from);
        writes[i] = u.now | atomic;
    }
    return races;
}

static bool arrived_at(const Launch *launch, uint64_t counter, uint32_t time) {
    size_t low = 0;
    for (size_t high = launch->arrival_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (launch->arrivals[middle].workgroup <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low && launch->arrivals[low - 1].counter == counter && time < launch->arrivals[low - 1].fence;
}

// Forgets the accesses that a wave of the last workgroup to arrive comes after.
static void forget_acquired(const Wave *wave, uint32_t *times, int bytes) {
    for (int i = 0; i < bytes; i++)
        if (arrived_at(wave->launch, wave->acquired, times[i]))
            times[i] = 0;
}

// Checks `bytes` at each lane's address plus `extra`. True if any of them differ between the worlds. It is inlined so
// that the usual sizes are constants.
static inline __attribute__((always_inline)) bool inspect(const Wave *wave, Region *region, const Instruction *in,
                                                          uint32_t lanes, const uint64_t *addresses, uint64_t extra,
                                                          int bytes) {
    const Access access = in->opcode->access;
    const bool in_lds = region == wave->launch->lds;
    const bool is_recorded =
        region->was_stored_to && region->last_write && region != wave->launch->scratch && !wave->launch->stores_nothing;
    const Unordered unordered = unordered_for(wave, in_lds);
    bool differs = false;
    EACH_LANE(lane, lanes) {
        const uint64_t at = addresses[lane] + extra - region->start;
        if (at + bytes > region->size)
            report("out of range: %d bytes at offset %" PRIu64 " of %s of %" PRIu64, bytes, at,
                   in_lds ? "an LDS" : "an allocation", region->size);
        if (is_recorded && wave->acquired && in->encoding == ENCODING_GLOBAL) { // the scalar cache is never emptied
            forget_acquired(wave, region->last_write + at, bytes);
            forget_acquired(wave, region->first_read + at, bytes);
        }
        if (is_recorded && record(region->last_write + at, region->first_read + at, bytes, access, unordered))
            report("a race in %s: nothing orders this and another wave's access to offset %" PRIu64,
                   in_lds ? "LDS" : "global memory", at);
        differs |= memcmp(region->bytes[REAL] + at, region->bytes[TWIN] + at, bytes) != 0;
    }
    return differs;
}

static bool inspect_all(const Wave *wave, Region *region, const Instruction *in, uint32_t lanes,
                        const uint64_t *addresses) {
    const Opcode *opcode = in->opcode;
    bool differs = false;
    for (int part = 0; part < (opcode->stride ? 2 : 1); part++) {
        const uint64_t extra = opcode->stride * in->fields[FIELD_OFFSET0 + part];
        differs |= opcode->bytes == 16  ? inspect(wave, region, in, lanes, addresses, extra, 16)
                   : opcode->bytes == 8 ? inspect(wave, region, in, lanes, addresses, extra, 8)
                   : opcode->bytes == 4 ? inspect(wave, region, in, lanes, addresses, extra, 4)
                                        : inspect(wave, region, in, lanes, addresses, extra, opcode->bytes);
    }
    return differs;
}

static bool returns_data(const Instruction *in) {
    if (in->opcode->access != ACCESS_ATOMIC)
        return in->opcode->access == ACCESS_LOAD;
    return in->encoding == ENCODING_DS ? strstr(in->opcode->name, "_rtn_") != NULL : in->fields[FIELD_RETURNS] & 1;
}

static void transfer(Registers *registers, const Instruction *in, uintptr_t origin, uint32_t lanes,
                     const uint64_t *addresses) {
    static uint32_t discarded[2 * LANES];
    const int32_t *fields = in->fields;
    const MemoryOperands operands = {
        .lanes = lanes,
        .origin = origin,
        .addresses = addresses,
        .first = registers->v[fields[FIELD_DATA] % VGPRS],
        .second = registers->v[fields[FIELD_DATA1] % VGPRS],
        .result = in->encoding == ENCODING_SMEM ? &registers->s[fields[FIELD_RESULT]]
                  : returns_data(in)            ? registers->v[fields[FIELD_RESULT] % VGPRS]
                                                : discarded,
    };
    in->opcode->memory(in, &operands);
}

// The host's memory has no twin, so the twin's store goes to a place where it can be compared.
static void check_store_to_host(Wave *wave, const Instruction *in, uintptr_t origin, uint32_t lanes,
                                const uint64_t *addresses) {
    uint8_t twin[16];
    EACH_LANE(lane, lanes) {
        transfer(&wave->registers[TWIN], in, (uintptr_t)twin - addresses[lane], 1U << lane, addresses);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): as the memory functions find it
        memory_check_result((const uint8_t *)(origin + addresses[lane]), twin, in->opcode->bytes);
    }
}

static void access_region(Wave *wave, Region *region, const Instruction *in, uint32_t lanes,
                          const uint64_t *addresses) {
    const Access access = in->opcode->access;
    const bool is_in_tail = wave->launch->last_at; // which may route, and so decide how much work later launches have
    if (access != ACCESS_LOAD && wave->launch->stores_nothing && !is_in_tail && in->encoding == ENCODING_GLOBAL)
        return;
    region->was_stored_to |= access != ACCESS_LOAD;
    const bool differs = inspect_all(wave, region, in, lanes, addresses);
    // An atomic may return into the register that it sends, so it cannot run twice on one set of them.
    if (wave->worlds == 1 && (access == ACCESS_LOAD ? differs : returns_data(in))) {
        memcpy(&wave->registers[TWIN], &wave->registers[REAL], offsetof(Registers, v[wave->launch->vgprs]));
        wave->worlds = WORLDS;
    }
    const uintptr_t real = (uintptr_t)region->bytes[REAL] - region->start;
    const uintptr_t twin = (uintptr_t)region->bytes[TWIN] - region->start;
    const bool has_twin_wave = wave->worlds == WORLDS, has_twin_memory = twin != real;
    if (access == ACCESS_LOAD ? has_twin_wave : has_twin_memory)
        transfer(&wave->registers[has_twin_wave ? TWIN : REAL], in, twin, lanes, addresses);
    transfer(&wave->registers[REAL], in, real, lanes, addresses);
    if (access == ACCESS_STORE && has_twin_wave && !has_twin_memory)
        check_store_to_host(wave, in, real, lanes, addresses);
}

static void count(Wave *wave, const Instruction *in, uint32_t lanes) {
    Counts *counts = &wave->counts;
    const uint64_t bytes = __builtin_popcount(lanes) * in->opcode->bytes * (in->opcode->stride ? 2 : 1);
    if (in->encoding == ENCODING_DS) {
        counts->lds_bytes += bytes;
    } else if (!returns_data(in)) {
        counts->global_bytes_stored += bytes;
        wave->has_stores_outstanding = true;
        wave->store_trip = wave->trips + 1;
    } else {
        counts->global_bytes_loaded += bytes;
        if (in->encoding == ENCODING_SMEM)
            wave->scalar_trip = wave->trips + 1;
        else
            wave->load_trips[wave->loads++ % COUNT_OF(wave->load_trips)] = wave->trips + 1;
    }
}

static void compare_addresses(const Wave *wave, const Instruction *in, uint32_t lanes, const uint64_t *addresses) {
    uint64_t twins[LANES];
    bool differs = find_addresses(wave, TWIN, in, twins) != lanes;
    EACH_LANE(lane, lanes)
    differs |= twins[lane] != addresses[lane];
    if (differs)
        report("uninitialised memory: an address depends on it");
}

static bool is_arrival(const Instruction *in) {
    return in->opcode->access == ACCESS_ATOMIC && strcmp(in->opcode->name, "global_atomic_inc_u32") == 0;
}

// A sampled launch counts nothing in memory, so each of its workgroups is told that it is the last.
static void arrive(Wave *wave, const Instruction *in, int lane, uint64_t counter, uint32_t limit) {
    Launch *launch = wave->launch;
    const int result = in->fields[FIELD_RESULT] % VGPRS;
    for (int world = 0; launch->stores_nothing && world < wave->worlds; world++)
        wave->registers[world].v[result][lane] = limit;
    if (launch->arrival_count && launch->arrivals[launch->arrival_count - 1].workgroup == launch->times.workgroup)
        report("a workgroup arrives twice");
    launch->arrivals[launch->arrival_count++] = (Arrival){counter, launch->times.workgroup, launch->times.fence};
    launch->last_at = wave->registers[REAL].v[result][lane] == limit ? counter : 0;
    launch->arrivers = limit + 1;
}

void wave_access_memory(Wave *wave, const Instruction *in) {
    uint64_t addresses[LANES] = {0};
    uint32_t lanes = find_addresses(wave, REAL, in, addresses);
    if (wave->worlds == WORLDS)
        compare_addresses(wave, in, lanes, addresses);
    count(wave, in, lanes);
    if (in->encoding == ENCODING_DS || in->encoding == ENCODING_SCRATCH) {
        access_region(wave, in->encoding == ENCODING_DS ? wave->launch->lds : wave->launch->scratch, in, lanes,
                      addresses);
        return;
    }
    const int arriver = lanes && is_arrival(in) ? __builtin_ctz(lanes) : -1;
    const uint32_t limit = arriver < 0 ? 0 : wave->registers[REAL].v[in->fields[FIELD_DATA] % VGPRS][arriver];
    while (lanes) { // they seldom lie in more than one allocation
        Region *region = memory_reach(wave->launch->card, addresses[__builtin_ctz(lanes)], in->opcode->bytes);
        uint32_t within = 0;
        for (int lane = 0; lane < LANES; lane++)
            within |= (uint32_t)(addresses[lane] - region->start < region->reserved) << lane;
        if (wave->launch->buffers)
            counts_trace(wave->launch->tally, wave->launch->buffers, region, wave->index, wave->trips + 1,
                         !returns_data(in), lanes & within, addresses, in->opcode->bytes);
        access_region(wave, region, in, lanes & within, addresses);
        lanes &= ~within;
    }
    if (arriver >= 0)
        arrive(wave, in, arriver, addresses[arriver], limit);
}
