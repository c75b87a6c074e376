#pragma once

#include "device/gpu/discovery/survey.h"

// The memory that an AMD card's allocations come from, as Linux counts it.
typedef struct {
    uint64_t total, available;
    bool is_gtt;            // and so the host's too
    const char *limited_by; // for messages
} KernelPool;

// False where Linux does not say.
bool budget_kernel_pool(const Card *card, KernelPool *out);

// Fills in how much heron may allocate on a card, of which its runtime says `available` bytes are free.
void budget_memory(const Card *card, uint64_t available, GpuInfo *info);
