#include "base/system_cores.h"

#include <stdio.h>

#include "base/pool.h"
#include "base/sizes.h"
#include "base/system_files.h"

// The most that Linux can be built for. It refuses to fill a set that is smaller than its own.
enum { MAX_PROCESSORS = 8192 };

// A core goes by its first processor, allowed or not. Its processors are listed as "0,8" or "0-3".
static uint64_t core_of(const char *root, size_t processor) {
    char name[96];
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", processor);
    return system_file_number(root, name, "", processor);
}

static uint64_t quota_in_cores(const char *folder, int version) {
    enum { QUOTA, PERIOD };
    uint64_t microseconds[2];
    const bool is_read = version == 2
                             ? system_file_numbers(folder, "cpu.max", "", microseconds, 2)
                             : system_file_numbers(folder, "cpu.cfs_quota_us", "", &microseconds[QUOTA], 1) &&
                                   system_file_numbers(folder, "cpu.cfs_period_us", "", &microseconds[PERIOD], 1);
    // Version 1 writes "no quota" as -1.
    const bool has_quota = is_read && (int64_t)microseconds[QUOTA] > 0 && microseconds[PERIOD];
    return has_quota ? DIVIDE_UP(microseconds[QUOTA], microseconds[PERIOD]) : UINT64_MAX;
}

int usable_cores_among(const char *root, const cpu_set_t *allowed, size_t bytes) {
    cpu_set_t cores[MAX_PROCESSORS / CPU_SETSIZE] = {0};
    for (size_t processor = 0; processor < 8 * bytes; processor++)
        if (CPU_ISSET_S(processor, bytes, allowed))
            CPU_SET_S(core_of(root, processor), sizeof cores, cores);
    const uint64_t count = (uint64_t)CPU_COUNT_S(sizeof cores, cores),
                   quota = cgroup_least(root, "cpu", quota_in_cores);
    return (int)MIN(MIN(count, quota), MAX_THREADS);
}

int usable_core_count(void) {
    cpu_set_t allowed[MAX_PROCESSORS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof allowed, allowed) == 0 ? usable_cores_among("", allowed, sizeof allowed) : 1;
}
