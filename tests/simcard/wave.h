// A wave as it runs. Workgroups run one after another, and each of their waves runs on until a barrier.
#pragma once

#include "counts.h"

// For the race check, each stretch between barriers has a span of times: two for each wave, the odd one for its
// atomics.
enum { MOST_WAVES = 32, STRETCH_TIMES = 2 * MOST_WAVES };

// When each of these began. An access is ordered after another only by a launch's start, a barrier, or its own wave.
typedef struct {
    uint32_t launch, workgroup, stretch;
    uint32_t fence; // the last barrier at which no store to global memory was outstanding
} Times;

// A workgroup has counted itself at a counter, with global_atomic_inc. The one that makes the counter wrap is the last,
// and once a wave of it has emptied its caches, that wave comes after all that the others did before their `fence`.
typedef struct {
    uint64_t counter;
    uint32_t workgroup, fence; // times
} Arrival;

typedef struct {
    int card;
    const Format *formats;
    Region *code, *lds, *scratch;
    uint32_t lane_scratch_bytes;
    int vgprs;
    bool stores_nothing; // to global memory
    Times times;
    Arrival *arrivals; // in order, with room for one from each workgroup
    size_t arrival_count;
    const Buffers *buffers; // NULL unless loads and stores are traced

    // Of the running workgroup.
    uint64_t last_at;  // the counter at which it was the last to arrive, or 0
    uint32_t arrivers; // how many that counter waits for
    Tally *tally;
} Launch;

typedef struct {
    Registers registers[WORLDS];
    int worlds; // 1 until it loads something that differs between them
    Launch *launch;
    int index;
    uint64_t pc;
    bool has_ended, has_signalled, has_stores_outstanding;
    uint64_t acquired; // the launch's `last_at`, when the wave last emptied its caches
    Counts counts;     // since the last barrier

    // A load's trip is one more than the trips that had been waited for when it was issued.
    uint32_t trips, scalar_trip, store_trip;
    uint32_t loads, load_trips[NO_WAIT + 1]; // a ring
} Wave;

// Until a barrier, or its end.
void wave_run(Wave *wave);

// The instructions that wave_run leaves to access.c and matrix.c.
void wave_access_memory(Wave *wave, const Instruction *in);
void multiply_matrices(Registers *registers, const Instruction *in, bool is_rdna4);
