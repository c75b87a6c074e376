// How much of the host's memory, and of each card's, heron may plan for.
#pragma once

#include "device/gpu/driver.h"
#include "device/step.h"

// The host's memory, and then each card's.
enum { MEMORY_HOST, MEMORY_FIRST_CARD, MEMORIES = MEMORY_FIRST_CARD + MAX_CARDS };

typedef struct {
    uint64_t bytes[MEMORIES];
    const char *limited_by[MEMORIES]; // for messages: "free memory"
    const char *labels[MEMORIES];     // the cards' names, if there are several
    uint64_t own_bytes[MEMORIES];     // what a card takes beyond this comes out of the host's memory too
    bool shared;                      // heron leaves other programs half of the host memory that it does not need
} MemoryBudget;

// Measures what is free now. `memory_mib` is --memory, or 0; a warning is logged if that is more than there is. The
// budget borrows its strings from the cards.
MemoryBudget memory_budget(int memory_mib, Driver *const *cards, int card_count);
