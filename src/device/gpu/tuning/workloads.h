// The lists of ops on which the tuner tries variants. Each is a piece of a layer, with what comes before and after it,
// since a launch may do some of the next one's work.
#pragma once

#include <xxhash.h>

#include "device/check/rig.h"

typedef enum { WORK_FFN, WORK_MIXTURE, WORK_ATTENTION, WORK_GDN } WorkKind;

typedef struct {
    WorkKind kind;
    int rows;
    WeightType type; // of its matrices
    bool folds;
    int head_dim, depth, window; // of attention
    KvType kv_type;
    bool is_full_size; // as wide as in a released model, with more weights than any GPU's cache holds
} WorkSpec;

enum { MAX_WORK_OPS = 5, MAX_WORK_OUTPUTS = 3 };

typedef struct {
    Op ops[MAX_WORK_OPS]; // the first copies the input, so that the list can run again
    int count;
    struct {
        DeviceBuffer *buffer;
        size_t floats;
    } outputs[MAX_WORK_OUTPUTS];
} Workload;

// Opens a fresh device on the rig, and makes the rig's step.
Workload workload_make(Rig *rig, const WorkSpec *spec);

typedef struct {
    XXH128_hash_t outputs;
    double seconds; // the least that one pass through the list took
} WorkResult;

// Runs the list on another input, which leaves wrong values in every buffer that it writes.
void workload_scramble(Rig *rig, const Workload *work);

// Runs the list `passes` times in each submission: first `untimed` of those, and then `runs`.
WorkResult workload_run(Rig *rig, const Workload *work, int untimed, int runs, int passes);
