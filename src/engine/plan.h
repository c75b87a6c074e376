// How much memory goes to what. It is settled before anything is loaded, and nothing grows afterwards.
#pragma once

#include "base/buffer.h"
#include "engine/options.h"
#include "model/model.h"

typedef struct {
    uint64_t bytes;         // that heron may plan for
    const char *limited_by; // "free memory"
    bool shared;            // with other programs, so heron leaves them half of what it does not need
} MemoryBudget;

typedef struct {
    int context, parallel;
    int device_blocks[BLOCK_KINDS], host_blocks[BLOCK_KINDS];
    ModelSizes sizes;
    uint64_t working; // activations, scratch, the cache's indexes and the program itself
    MemoryBudget budget;
} MemoryPlan;

MemoryBudget memory_budget(const EngineOptions *options);

// Refuses what does not fit, and says what would.
bool plan_make(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err);

ModelLimits plan_limits(const MemoryPlan *plan);
uint64_t plan_total(const MemoryPlan *plan);

// Appends a few lines, for people.
void plan_describe(const MemoryPlan *plan, Buffer *out);
