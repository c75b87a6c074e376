// Linked into a program, this makes one of heron's allocations fail. Those that a library makes for itself are left
// alone, since json-c 0.16 does not survive their failure; the calls that ask json-c for a value fail as a whole.
#pragma once

#include <stdatomic.h>

// Each allocation takes one off, and the one that reaches zero fails. If STARVE_FILE is set, this is that file's
// first bytes, so that another process can set it.
extern atomic_long *allocations_left;
