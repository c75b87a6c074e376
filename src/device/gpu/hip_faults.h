// Page faults and resets under ROCm 6, which aborts the process on one, and if kept from that never ends a wait. These
// turn them into the codes that HIP 7 returns by itself. A fault stops all of a process's queues, on every card.
#pragma once

#include "device/gpu/runtime.h"

// Call it once the runtime has started. It does nothing for HIP 7.
void hip_watch_for_faults(const Runtime *runtime);

// The code of the fault, or 0. After one, any call into the runtime may hang.
int hip_fault(void);

// As hipStreamSynchronize, but a fault ends it.
int hip_wait(const Runtime *runtime, void *stream);
