#include "counts.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "report.h"

#define ONE_MORE(name) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum
_Static_assert(sizeof(Counts) == sizeof(uint64_t) * (0 EACH_COUNT(ONE_MORE)), "`all` has every count");

enum { LINE_BYTES = 128, SECTOR_BYTES = 32, LINES = 1 << 19, MOST_TRIPS = 1 << 22 };

// The cache lines that the running workgroup has touched. Two that share a place forget each other, which is rare.
static struct Line {
    uint64_t number;
    uint32_t workgroup;
    uint32_t loaded_by;     // a bit for each wave
    uint8_t loaded, stored; // a bit for each sector
} lines[LINES];
static uint32_t workgroup_number;

static uint32_t trip_buffers[MOST_TRIPS], trips_ended, trips_begun;

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static int buffer_index(const Buffers *buffers, const Region *region) {
    for (int index = 0; index < buffers->count; index++)
        if (buffers->regions[index] == region)
            return index;
    return OTHER_BUFFERS;
}

uint64_t counts_hash_arguments(const void *arguments, size_t bytes, Buffers *out) {
    uint64_t hash = 0;
    out->count = 0;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)arguments + at, MIN(sizeof word, bytes - at));
        const Region *region = memory_find(word);
        if (region && buffer_index(out, region) == OTHER_BUFFERS && out->count < OTHER_BUFFERS)
            out->regions[out->count++] = region;
        hash = region ? mix(mix(mix(hash, buffer_index(out, region)), region->size), word - region->start)
                      : mix(hash, word);
    }
    return hash;
}

void counts_begin_workgroup(void) {
    workgroup_number++;
    memset(trip_buffers, 0, sizeof *trip_buffers * (trips_begun + 1));
    trips_ended = trips_begun = 0;
}

void counts_trace(Tally *tally, const Buffers *buffers, const Region *region, int wave, uint32_t trip, bool stores,
                  uint32_t lanes, const uint64_t *addresses, int bytes) {
    const int index = buffer_index(buffers, region);
    Footprint *footprint = &tally->footprints[index];
    if (trip >= MOST_TRIPS)
        report("a workgroup makes more trips to memory than can be traced");
    for (uint64_t previous = 0; lanes; lanes &= lanes - 1) {
        const uint64_t address = addresses[__builtin_ctz(lanes)], number = address / LINE_BYTES;
        if (address / SECTOR_BYTES == previous)
            continue;
        previous = address / SECTOR_BYTES;
        footprint->low = footprint->high ? MIN(footprint->low, address - region->start) : address - region->start;
        footprint->high = MAX(footprint->high, address - region->start + MAX(bytes, SECTOR_BYTES));
        struct Line *line = &lines[(number + mix(0, number / 16) * 16) % LINES];
        if (line->number != number || line->workgroup != workgroup_number)
            *line = (struct Line){number, .workgroup = workgroup_number};
        uint8_t *sectors = stores ? &line->stored : &line->loaded;
        const uint8_t sector = 1 << address % LINE_BYTES / SECTOR_BYTES;
        *(stores ? &footprint->stored : &footprint->loaded) += *sectors & sector ? 0 : SECTOR_BYTES;
        *sectors |= sector;
        if (stores || line->loaded_by >> wave & 1)
            continue;
        tally->counts.bytes_new_to_workgroups += line->loaded_by ? 0 : LINE_BYTES;
        tally->counts.bytes_new_to_waves += LINE_BYTES;
        line->loaded_by |= 1U << wave;
        trip_buffers[trip] |= 1U << index;
        trips_begun = MAX(trips_begun, trip);
    }
}

static void add_trips(Path *path, uint32_t buffers, uint64_t count) {
    int kind = 0;
    while (kind < MOST_TRIP_KINDS - 1 && path->trips[kind].count && path->trips[kind].buffers != buffers)
        kind++;
    path->trips[kind].buffers |= buffers;
    path->trips[kind].count += count;
}

void counts_end_part(Tally *tally, uint32_t trips) {
    while (trips_ended < MIN(trips, MOST_TRIPS - 1))
        add_trips(&tally->path, trip_buffers[++trips_ended], 1);
}

static uint64_t weighed(uint64_t count, double weight) {
    return (uint64_t)llround((double)count * weight);
}

void counts_add(Counts *sum, const Counts *more, double weight) {
    for (size_t i = 0; i < COUNT_OF(sum->all); i++)
        sum->all[i] += weighed(more->all[i], weight);
}

// Roughly in cycles. It only has to find the longest.
static uint64_t length_of(const Path *path) {
    const Counts *counts = &path->counts;
    uint64_t length =
        counts->vector_instructions + 16 * (counts->int8_matrix_instructions + counts->float_matrix_instructions);
    for (int kind = 0; kind < MOST_TRIP_KINDS; kind++)
        length += 500 * path->trips[kind].count;
    return length;
}

static void add_tally(Tally *sum, const Tally *one, double weight) {
    counts_add(&sum->counts, &one->counts, weight);
    counts_add(&sum->path.counts, &one->path.counts, weight);
    for (int kind = 0; kind < MOST_TRIP_KINDS && one->path.trips[kind].count; kind++)
        add_trips(&sum->path, one->path.trips[kind].buffers, weighed(one->path.trips[kind].count, weight));
    for (int index = 0; index < MOST_BUFFERS; index++) {
        const Footprint *more = &one->footprints[index];
        Footprint *all = &sum->footprints[index];
        if (more->high)
            *all = (Footprint){all->loaded + weighed(more->loaded, weight), all->stored + weighed(more->stored, weight),
                               all->high ? MIN(all->low, more->low) : more->low, MAX(all->high, more->high)};
    }
}

void counts_add_workgroup(LaunchCounts *launch, LaunchPart part, const Tally *one, double weight) {
    add_tally(&launch->parts[part].sum, one, weight);
    if (length_of(&one->path) > length_of(&launch->parts[part].longest))
        launch->parts[part].longest = one->path;
}

static void write_counts(FILE *file, const Counts *counts) {
#define WRITE_COUNT(name) fprintf(file, "\"" #name "\": %" PRIu64 ", ", counts->name);
    EACH_COUNT(WRITE_COUNT)
}

static void write_path(FILE *file, const char *name, const Path *path) {
    fprintf(file, "\"%s\": {", name);
    write_counts(file, &path->counts);
    fputs("\"trips\": [", file);
    for (int kind = 0; kind < MOST_TRIP_KINDS && path->trips[kind].count; kind++)
        fprintf(file, "%s[%u, %" PRIu64 "]", kind ? ", " : "", path->trips[kind].buffers, path->trips[kind].count);
    fputs("]}, ", file);
}

static void write_part(FILE *file, const LaunchCounts *launch, LaunchPart part, const Buffers *buffers) {
    const Tally *all = &launch->parts[part].sum;
    const uint64_t workgroups = part == BODY ? launch->workgroups : MAX(weighed(1, launch->tails), 1);
    Tally scaled = {0}, *sum = &scaled;
    add_tally(sum, all,
              part == BODY ? 1 : (double)(workgroups * launch->waves_a_workgroup) / (double)all->counts.waves);
    fprintf(file, "\"workgroups\": %" PRIu64 ", ", workgroups);
    write_counts(file, &sum->counts);
    write_path(file, "paths", &sum->path);
    write_path(file, "longest_path", &launch->parts[part].longest);
    fputs("\"buffers\": [", file);
    for (int index = 0; index < buffers->count; index++) {
        const Footprint *own = &sum->footprints[index];
        fprintf(file,
                "%s{\"address\": %" PRIu64 ", \"loaded\": %" PRIu64 ", \"stored\": %" PRIu64 ", \"low\": %" PRIu64
                ", \"high\": %" PRIu64 "}",
                index ? ", " : "", buffers->regions[index]->start, own->loaded, own->stored, own->low, own->high);
    }
    fputs("]", file);
}

void counts_write(FILE *file, const char *kernel, int card, const LaunchCounts *launch, const Buffers *buffers) {
    fprintf(file,
            "{\"kernel\": \"%s\", \"card\": %d, \"workgroups_run\": %" PRIu64
            ", \"waves_a_workgroup\": %d, \"vgprs\": %d, \"lds\": %d, ",
            kernel, card, launch->workgroups_run, launch->waves_a_workgroup, launch->vgprs, launch->lds);
    write_part(file, launch, BODY, buffers);
    if (launch->parts[TAIL].sum.counts.waves) {
        fputs(", \"tail\": {", file);
        write_part(file, launch, TAIL, buffers);
        fputs("}", file);
    }
    fputs("}\n", file);
    fflush(file);
}
