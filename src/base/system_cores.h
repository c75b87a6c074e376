// How many threads the system will run at full speed for this process.
#pragma once

#include <sched.h>

// The physical cores that the process may run on, or the CPU quota of its cgroup or of an ancestor if that is less.
// A quota is rounded up, so that none of it goes unused. From 1 to MAX_THREADS.
int usable_core_count(void);

// The same for the processors in a set of `bytes`, with `root` before /proc and /sys.
int usable_cores_among(const char *root, const cpu_set_t *allowed, size_t bytes);
