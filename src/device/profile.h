// Watches a device's ops, and logs where the time goes.
#pragma once

#include "device/op_times.h"

// Time is put down to a kind of op, or to sending and receiving rows.
enum { COST_EXCHANGE = OP_KINDS, COST_KINDS };

const char *cost_name(int kind);

// Sums over passes of one kind, in seconds. A drafter's pass that follows its target's counts as part of it.
typedef struct {
    bool decodes; // every row was an output row
    int passes, rows;
    double enqueue, wall;   // until the last op was submitted, and until the result came
    double ops[COST_KINDS]; // spent on submitting each kind
} PassTotals;

typedef struct {
    bool times_ops;     // waits after every op, and logs a line for each pass and each matmul shape's time at the end
    bool counts_shapes; // logs each matmul shape with its count alone, which slows nothing
    OpTimes *op_times;  // if not NULL, gets each op's time and work while it is recording

    // If not NULL, gets the totals of every `passes_a_report` passes of decode, and of prefill. It slows nothing.
    void (*report_passes)(const PassTotals *totals);
    int passes_a_report;
} ProfileSettings;

// Watches the device until it is closed. With nothing to watch, or out of memory, it leaves the device as it is.
void profile_attach(Device *device, ProfileSettings settings);
