// What Linux says about GPUs, which needs no vendor's library and takes no time.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { MOST_GPUS = 64 };

// An AMD GPU that its kernel driver offers for compute.
typedef struct {
    char chip[16], pci[16];
    char render_node[32];
    bool integrated;
    uint64_t vram, vram_used; // on an integrated GPU, only what the BIOS sets aside
    uint64_t gtt, gtt_used;   // host memory that it may map; 0 if unknown
} AmdNode;

// HERON_SYSTEM_ROOT, which tests put before /sys, /proc, /dev and /opt; otherwise "".
const char *system_root(void);

// What follows the root in a library's path: nothing, so that the loader searches, or under a test's root "/usr/lib/".
const char *loader_folder(void);

// Leaves out those that a container hides.
int topology_amd_nodes(AmdNode out[MOST_GPUS]);

// Whether a path such as "/dev/nvidia[0-9]*" matches anything.
bool topology_has(const char *pattern);

// Whether this process may use a device file. The error gives the fix.
bool topology_may_open(const char *device, Error *err);
