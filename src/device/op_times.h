// What each kind of op took, beside the work that it cannot do without.
#pragma once

#include "device/device.h"

typedef struct {
    double bytes; // read from memory or written to it
    double multiply_adds;
} Work;

typedef struct {
    char label[96]; // the op and its sizes
    int calls;
    double seconds; // these two are totals
    Work work;
} OpTime;

typedef struct {
    bool recording; // while it is set, the device waits after every op
    int count;
    OpTime ops[32]; // in the order that they first ran; any more kinds go unrecorded
} OpTimes;

void op_times_add(OpTimes *times, const char *label, double seconds, Work work);

// The time that the work would take if the device reached its ceilings.
double work_seconds(Work work, DeviceRates ceilings);

// Of `rows` times one of `count` matrices, which are stacked. Each row takes `used` of them, evenly and by itself.
Work matrix_work(WeightType type, int stacked_outputs, int columns, int rows, int count, int used);
Work attention_work(const AttentionConfig *config, const Step *step);
Work gdn_work(const GdnConfig *config, const Step *step);

static inline Work work_plus(Work a, Work b) {
    return (Work){a.bytes + b.bytes, a.multiply_adds + b.multiply_adds};
}
