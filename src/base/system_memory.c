#include "base/system_memory.h"

#include <sys/resource.h>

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

enum { LATER_STACK_BYTES = 64 << 20 };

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

static uint64_t rlimit_of(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX : limit.rlim_cur;
}

bool system_limits_mappings(void) {
    return rlimit_of(RLIMIT_AS) != UINT64_MAX || rlimit_of(RLIMIT_DATA) != UINT64_MAX;
}

// These limits count what is mapped, whether or not it is used, and threads that start later will map their stacks.
static uint64_t room_under_rlimit(const char *root, int resource, const char *usage_key) {
    const uint64_t limit = rlimit_of(resource);
    const uint64_t mapped = system_file_number(root, "proc/self/status", usage_key, 0) * 1024 + LATER_STACK_BYTES;
    return limit == UINT64_MAX ? limit : limit - MIN(limit, mapped);
}

uint64_t system_memory_available(const char *root, const char **limited_by) {
    const uint64_t kibibytes = system_file_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    const struct {
        uint64_t bytes;
        const char *name;
    } rooms[] = {
        {kibibytes == UINT64_MAX ? UINT64_MAX : kibibytes * 1024, "free memory"},
        {cgroup_least(root, "memory", room_in_group), "the cgroup limit"},
        {room_under_rlimit(root, RLIMIT_AS, "VmSize:"), "ulimit -v"},
        {room_under_rlimit(root, RLIMIT_DATA, "VmData:"), "ulimit -d"},
    };
    size_t least = 0;
    for (size_t i = 1; i < COUNT_OF(rooms); i++)
        least = rooms[i].bytes < rooms[least].bytes ? i : least;
    *limited_by = rooms[least].name;
    return rooms[least].bytes;
}
