// The memory that a grammar may take, and each of its matchers. Requests carry this without knowing a grammar's parts.
#pragma once

#include <stddef.h>

typedef struct {
    size_t grammar, matcher; // 0 is no limit
} GrammarLimits;
