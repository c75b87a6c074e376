// Page faults and resets under ROCm 6, which aborts the process on one, and if kept from that never ends a wait. Here
// they become the codes that HIP 7 returns by itself. A fault stops all of a process's queues, on every card.
#pragma once

#include "device/gpu/runtimes/runtime.h"

// Call it once the runtime has started. Under HIP 7 it does nothing.
void hip_watch_for_faults(const Runtime *runtime);

// The code of the fault, or 0. After one, any call into the runtime may hang.
int hip_fault(void);

// Waits as hipStreamSynchronize does, but a fault ends the wait.
int hip_wait(const Runtime *runtime, void *stream);
