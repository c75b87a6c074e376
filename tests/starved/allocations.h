// Linked into a program, this makes one allocation fail: heron's own, or one inside json-c or YAJL.
#pragma once

#include <stdatomic.h>

// Each allocation takes one off, and the one that reaches zero fails. If STARVE_FILE is set, this is that file's
// first bytes, so that another process can set it.
extern atomic_long *allocations_left;
