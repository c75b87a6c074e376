// What a launch did, for the file of counts. estimate.py turns that into time.
#pragma once

#include <stdio.h>

#include "memory.h"

// A pair of instructions that is issued together counts once. The last two are known only while sampling: the bytes
// that each wave, and each workgroup, loads for the first time, in whole cache lines.
// clang-format off
#define EACH_COUNT(X) \
    X(waves) X(scalar_instructions) X(vector_instructions) X(int8_matrix_instructions) X(float_matrix_instructions) \
    X(quarter_rate_instructions) X(shuffles) X(global_bytes_loaded) X(global_bytes_stored) X(lds_bytes) \
    X(memory_waits) /* round trips to global memory that each had to end before the next began */ \
    X(bytes_new_to_waves) X(bytes_new_to_workgroups)
// clang-format on

#define COUNT_FIELD(name) uint64_t name;
typedef union {
    struct {
        EACH_COUNT(COUNT_FIELD)
    };
    uint64_t all[13];
} Counts;

// The allocations that a launch's arguments point into. The last place stands for all else, such as the arguments.
enum { MOST_BUFFERS = 32, OTHER_BUFFERS = MOST_BUFFERS - 1 };

typedef struct {
    const Region *regions[MOST_BUFFERS];
    int count;
} Buffers;

typedef struct {
    uint64_t loaded, stored; // bytes, each counted once for each workgroup
    uint64_t low, high;      // the offsets that they lie between
} Footprint;

// The way through a workgroup that nothing shortens: from each barrier to the next, the busiest wave's.
enum { MOST_TRIP_KINDS = 64 };
typedef struct {
    Counts counts;
    struct {
        uint32_t buffers; // a bit for each from which the trip brings something new to a wave
        uint64_t count;
    } trips[MOST_TRIP_KINDS];
} Path;

// Of one workgroup, or summed over many.
typedef struct {
    Counts counts;
    Footprint footprints[MOST_BUFFERS];
    Path path;
} Tally;

// A launch's tail is what a workgroup does once it has been the last to arrive at a counter.
typedef enum { BODY, TAIL, LAUNCH_PARTS } LaunchPart;

typedef struct {
    uint64_t workgroups, workgroups_run;
    int waves_a_workgroup, vgprs, lds;
    double tails; // how many there would be. While sampling, the sums have one for every workgroup that arrives.
    struct {
        Tally sum;
        Path longest;
    } parts[LAUNCH_PARTS];
} LaunchCounts;

// Finds a launch's buffers. The result is the same for launches that differ only in which buffers those are.
uint64_t counts_hash_arguments(const void *arguments, size_t bytes, Buffers *out);

// One workgroup is traced at a time. Ending a part moves the trips so far, up to `trips`, into its path.
void counts_begin_workgroup(void);
void counts_trace(Tally *tally, const Buffers *buffers, const Region *region, int wave, uint32_t trip, bool stores,
                  uint32_t lanes, const uint64_t *addresses, int bytes);
void counts_end_part(Tally *tally, uint32_t trips);

void counts_add(Counts *sum, const Counts *more, double weight);
// Adds a workgroup that stands for `weight` of them.
void counts_add_workgroup(LaunchCounts *launch, LaunchPart part, const Tally *one, double weight);

// A line of JSON.
void counts_write(FILE *file, const char *kernel, int card, const LaunchCounts *launch, const Buffers *buffers);
