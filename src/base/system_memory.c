#include "base/system_memory.h"

#include "base/sizes.h"
#include "base/system_files.h"

// Where one version of cgroups keeps its numbers.
typedef struct {
    const char *limit, *soft_limit, *usage;    // files; past the soft limit, a process is throttled
    const char *active_cache, *inactive_cache; // keys in memory.stat, which leave out tmpfs
} Names;

static const Names V1 = {.limit = "memory.limit_in_bytes",
                         .usage = "memory.usage_in_bytes",
                         .active_cache = "total_active_file ",
                         .inactive_cache = "total_inactive_file "};
static const Names V2 = {.limit = "memory.max",
                         .soft_limit = "memory.high",
                         .usage = "memory.current",
                         .active_cache = "active_file ",
                         .inactive_cache = "inactive_file "};

// Version 1 writes "no limit" as a number near 2^63.
static const uint64_t NO_LIMIT = 1ULL << 62;

static uint64_t room_in_group(const char *folder, int version) {
    const Names *names = version == 1 ? &V1 : &V2;
    const uint64_t hard = system_file_number(folder, names->limit, "", NO_LIMIT);
    const uint64_t soft = names->soft_limit ? system_file_number(folder, names->soft_limit, "", NO_LIMIT) : NO_LIMIT;
    const uint64_t limit = MIN(hard, soft);
    if (limit >= NO_LIMIT)
        return UINT64_MAX;
    const uint64_t usage = system_file_number(folder, names->usage, "", 0);
    const uint64_t cache = system_file_number(folder, "memory.stat", names->active_cache, 0) +
                           system_file_number(folder, "memory.stat", names->inactive_cache, 0);
    const uint64_t held = usage - MIN(usage, cache);
    return limit - MIN(limit, held);
}

uint64_t system_memory_available(const char *root, const char **limited_by) {
    const uint64_t kibibytes = system_file_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    const uint64_t free_bytes = kibibytes == UINT64_MAX ? UINT64_MAX : kibibytes * 1024;
    const uint64_t cgroup_bytes = cgroup_least(root, "memory", room_in_group);
    *limited_by = cgroup_bytes < free_bytes ? "the cgroup limit" : "free memory";
    return MIN(cgroup_bytes, free_bytes);
}
