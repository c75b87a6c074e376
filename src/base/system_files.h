// The numbers that the kernel shows in /proc and /sys, the cgroups' among them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The `count` numbers that follow `key` on the first line that starts with it. False if there are fewer, as in a limit
// of "max".
bool system_file_numbers(const char *folder, const char *name, const char *key, uint64_t *out, int count);

// The same for one number.
uint64_t system_file_number(const char *folder, const char *name, const char *key, uint64_t otherwise);

// What the cgroup in `folder` allows, or UINT64_MAX. `version` is 1 or 2.
typedef uint64_t CgroupAllowance(const char *folder, int version);

// The least allowance among this process's cgroups for `controller` and their ancestors; UINT64_MAX if there are none.
// `root` goes before /proc and /sys.
uint64_t cgroup_least(const char *root, const char *controller, CgroupAllowance *allowance);
