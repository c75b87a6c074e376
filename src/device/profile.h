#pragma once

#include "device/device.h"

// A device that waits after every op, to time it. It logs a line for each pass from `begin` to `wait`, and each matmul
// shape when it is closed. It owns `inner`. Given NULL, or out of memory, it returns `inner` as it is.
Device *profile_wrap(Device *inner);
