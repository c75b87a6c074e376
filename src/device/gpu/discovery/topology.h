// What Linux says about GPUs, which needs no vendor's library and takes no time.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum { MOST_GPUS = 64 };

// An AMD GPU that its kernel driver offers for compute.
typedef struct {
    char chip[16], pci[16];
    char render_node[32];
    bool integrated;
    uint64_t vram, vram_used; // on an integrated GPU, only what the BIOS sets aside
    uint64_t gtt, gtt_used;   // host memory that it may map; 0 if unknown, like the next two
    uint64_t ttm_limit;       // ttm.pages_limit in bytes, which amdgpu.gttsize may exceed
    uint64_t pool;            // what KFD gives to compute
    unsigned compute_units, megahertz;
    unsigned render_minor;
    unsigned mes_firmware;  // the version of its scheduler's; 0 if unknown
    bool reports_save_area; // the kernel tells the runtime how much room a preempted wave needs
} AmdNode;

// HERON_SYSTEM_ROOT, which tests put before /sys, /proc, /dev and /opt; otherwise "".
const char *system_root(void);

// What follows the root in a library's path: nothing, so that the loader searches, or under a test's root "/usr/lib/".
const char *loader_folder(void);

// Lists the AMD GPUs, except those that a container hides, and returns how many there are.
int topology_amd_nodes(AmdNode out[MOST_GPUS]);

// Appends the name and version of a GPU's firmware images, as " mes 0x86 smc 0xa640700".
void topology_list_firmware(const AmdNode *node, Buffer *out);

// The first line of a file such as "/sys/module/amdgpu/version". False if there is none.
bool topology_read_line(const char *file, char *out, int size);

// Whether a path such as "/dev/nvidia[0-9]*" matches anything.
bool topology_has(const char *pattern);

// Whether this process may use a device file. The error gives the fix.
bool topology_may_open(const char *device, Error *err);
