#include "base/system_files.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

bool system_file_numbers(const char *folder, const char *name, const char *key, uint64_t *out, int count) {
    FILE *file = open_in(folder, name);
    if (!file)
        return false;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    char *end = line + strlen(key);
    for (int i = 0; found && i < count; i++) {
        const char *start = end;
        out[i] = strtoull(start, &end, 10);
        found = end > start;
    }
    return found;
}

uint64_t system_file_number(const char *folder, const char *name, const char *key, uint64_t otherwise) {
    uint64_t number;
    return system_file_numbers(folder, name, key, &number, 1) ? number : otherwise;
}

// A container may have its own group mounted as the top, while `group` is the host's path. The walk ends there too.
static uint64_t least_in_ancestry(const char *root, const char *controller, int version, const char *group,
                                  CgroupAllowance *allowance) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s/", root, version == 1 ? controller : "", group) >=
        PATH_MAX)
        return UINT64_MAX;
    const char *below_mount = folder + strlen(folder) - strlen(group) - 1;
    uint64_t least = UINT64_MAX;
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        const uint64_t allowed = allowance(folder, version);
        least = MIN(least, allowed);
    }
    return least;
}

static bool is_listed(const char *name, char *list) {
    while (list)
        if (strcmp(strsep(&list, ","), name) == 0)
            return true;
    return false;
}

uint64_t cgroup_least(const char *root, const char *controller, CgroupAllowance *allowance) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return UINT64_MAX;
    uint64_t least = UINT64_MAX;
    // Each line is ID:CONTROLLERS:PATH, and version 2 names no controllers.
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (!*controllers || is_listed(controller, controllers))) {
            const uint64_t allowed = least_in_ancestry(root, controller, *controllers ? 1 : 2, group, allowance);
            least = MIN(least, allowed);
        }
    }
    fclose(file);
    return least;
}
