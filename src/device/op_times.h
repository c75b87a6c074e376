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
    double seconds; // over all calls
    Work work;      // over all calls
} OpTime;

typedef struct {
    bool recording; // while it is set, the device waits after every op
    int count;
    OpTime ops[32]; // in the order that they first ran; any more kinds go unrecorded
} OpTimes;

void op_times_add(OpTimes *times, const char *label, double seconds, Work work);

// The time that the work would take if the device reached its ceilings.
double work_seconds(Work work, DeviceRates ceilings);

// Zero for an op with too little work to have a ceiling.
Work op_work(const Op *op, const Step *step);
