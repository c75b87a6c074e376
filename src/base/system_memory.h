// How much memory the system will give this process.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The bytes that the process may still use: the least of the system's available memory and the room under its resource
// limits and the limit of its cgroup and of each ancestor. Page cache counts as room. UINT64_MAX if nothing can be
// read.
// `*limited_by` names that least, as in "free memory". `root` goes before /proc and /sys: "" outside tests.
uint64_t system_memory_available(const char *root, const char **limited_by);

// Whether a resource limit counts memory that is mapped and never used.
bool system_limits_mappings(void);
