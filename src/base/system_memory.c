#include "base/system_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

// Where one version of cgroups keeps its numbers.
typedef struct {
    const char *mount;
    const char *limit, *soft_limit, *usage;    // files; past the soft limit, a process is throttled
    const char *active_cache, *inactive_cache; // keys in memory.stat, which leave out tmpfs
} Hierarchy;

static const Hierarchy V1 = {.mount = "/sys/fs/cgroup/memory",
                             .limit = "memory.limit_in_bytes",
                             .usage = "memory.usage_in_bytes",
                             .active_cache = "total_active_file ",
                             .inactive_cache = "total_inactive_file "};
static const Hierarchy V2 = {.mount = "/sys/fs/cgroup",
                             .limit = "memory.max",
                             .soft_limit = "memory.high",
                             .usage = "memory.current",
                             .active_cache = "active_file ",
                             .inactive_cache = "inactive_file "};

// Version 1 writes "no limit" as a number near 2^63.
static const uint64_t NO_LIMIT = 1ULL << 62;

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

// The number on the first line that starts with `key`; `otherwise` if there is none, as in a limit of "max".
static uint64_t read_number(const char *folder, const char *name, const char *key, uint64_t otherwise) {
    FILE *file = open_in(folder, name);
    if (!file)
        return otherwise;
    char line[256], *end;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (!found)
        return otherwise;
    const uint64_t number = strtoull(line + strlen(key), &end, 10);
    return end > line + strlen(key) ? number : otherwise;
}

static uint64_t room_in_group(const Hierarchy *hierarchy, const char *folder) {
    const uint64_t hard = read_number(folder, hierarchy->limit, "", NO_LIMIT);
    const uint64_t soft = hierarchy->soft_limit ? read_number(folder, hierarchy->soft_limit, "", NO_LIMIT) : NO_LIMIT;
    const uint64_t limit = MIN(hard, soft);
    if (limit >= NO_LIMIT)
        return UINT64_MAX;
    const uint64_t usage = read_number(folder, hierarchy->usage, "", 0);
    const uint64_t cache = read_number(folder, "memory.stat", hierarchy->active_cache, 0) +
                           read_number(folder, "memory.stat", hierarchy->inactive_cache, 0);
    const uint64_t held = usage - MIN(usage, cache);
    return limit - MIN(limit, held);
}

// A container may have its own group mounted as the top, while `group` is the host's path. The walk ends there too.
static uint64_t room_in_ancestry(const char *root, const Hierarchy *hierarchy, const char *group) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, hierarchy->mount, group) >= PATH_MAX)
        return UINT64_MAX;
    const char *below_mount = folder + strlen(root) + strlen(hierarchy->mount);
    uint64_t least = UINT64_MAX;
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        const uint64_t room = room_in_group(hierarchy, folder);
        least = MIN(least, room);
    }
    return least;
}

static uint64_t room_in_cgroups(const char *root) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return UINT64_MAX;
    uint64_t least = UINT64_MAX;
    // Each line is ID:CONTROLLERS:PATH, and version 2 names no controllers.
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || strstr(controllers, "memory"))) {
            const uint64_t room = room_in_ancestry(root, *controllers ? &V1 : &V2, group);
            least = MIN(least, room);
        }
    }
    fclose(file);
    return least;
}

uint64_t system_memory_available(const char *root, const char **limited_by) {
    const uint64_t kibibytes = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    const uint64_t free_bytes = kibibytes == UINT64_MAX ? UINT64_MAX : kibibytes * 1024;
    const uint64_t cgroup_bytes = room_in_cgroups(root);
    *limited_by = cgroup_bytes < free_bytes ? "the cgroup limit" : "free memory";
    return MIN(cgroup_bytes, free_bytes);
}
