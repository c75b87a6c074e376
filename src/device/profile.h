#pragma once

#include "device/op_times.h"

typedef struct {
    bool times_ops;     // waits after every op, and logs a line for each pass and each matmul shape's time at the end
    bool counts_shapes; // logs those shapes with their counts alone, which slows nothing
    int crane_window;   // if not 0, logs the means of each so many passes of a kind, as Crane does
    OpTimes *op_times;  // if not NULL, gets each op's time and work while it is recording
} ProfileSettings;

// A device that watches `inner`, and owns it. Given NULL or nothing to watch, or out of memory, it returns `inner`.
Device *profile_wrap(Device *inner, ProfileSettings settings);
