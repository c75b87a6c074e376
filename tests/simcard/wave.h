// A wave as it runs. Workgroups run one after another, and each of their waves runs on until a barrier.
#pragma once

#include "memory.h"

// What waves have done. A pair of instructions that is issued together counts once.
// clang-format off
#define EACH_COUNT(X) \
    X(waves) X(scalar_instructions) X(vector_instructions) X(int8_matrix_instructions) X(float_matrix_instructions) \
    X(global_bytes_loaded) X(global_bytes_stored) X(lds_bytes) \
    X(memory_waits) /* round trips to global memory that each had to end before the next began */
// clang-format on

#define COUNT_FIELD(name) uint64_t name;
typedef struct {
    EACH_COUNT(COUNT_FIELD)
} Counts;

// For the race check, each stretch between barriers has a span of times: two for each wave, the odd one for its
// atomics.
enum { MOST_WAVES = 32, STRETCH_TIMES = 2 * MOST_WAVES };

// When each of these began. An access is ordered after another only by a launch's start, a barrier, or its own wave.
typedef struct {
    uint32_t launch, workgroup, stretch;
    uint32_t fence; // the last barrier at which no store to global memory was outstanding
} Times;

typedef struct {
    int card;
    const Format *formats;
    Region *code, *lds, *scratch;
    uint32_t lane_scratch_bytes;
    int vgprs;
    bool stores_nothing; // to global memory
    Times times;
    Counts counts;
} Launch;

typedef struct {
    Registers registers[WORLDS];
    int worlds; // 1 until it loads something that differs between them
    Launch *launch;
    int index;
    uint64_t pc;
    bool has_ended, has_signalled, has_stores_outstanding;

    // A load's trip is one more than the trips that had been waited for when it was issued.
    uint32_t trips, scalar_trip;
    uint32_t loads, load_trips[NO_WAIT + 1]; // a ring
} Wave;

// Until a barrier, or its end.
void wave_run(Wave *wave);

// The instructions that wave_run leaves to access.c and matrix.c.
void wave_access_memory(Wave *wave, const Instruction *in);
void multiply_matrices(Registers *registers, const Instruction *in, bool is_rdna4);
