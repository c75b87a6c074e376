// How much memory goes to what. It is settled before anything is loaded, and nothing grows afterwards.
#pragma once

#include "base/buffer.h"
#include "device/gpu/driver.h"
#include "engine/speculation/settings.h"
#include "model/model.h"

// The host's, and then each card's.
enum { MEMORY_HOST, MEMORY_FIRST_CARD, MEMORIES = MEMORY_FIRST_CARD + MAX_CARDS };

// For requests and replies, as text. The least is part of what the program is always allowed.
enum { MIN_REQUEST_MEMORY = 64 << 20, MAX_REQUEST_MEMORY = 1 << 30 };

typedef struct {
    uint64_t bytes[MEMORIES];         // that heron may plan for
    const char *limited_by[MEMORIES]; // "free memory"
    const char *labels[MEMORIES];     // of several cards
    uint64_t own_bytes[MEMORIES];     // what a card takes beyond this comes out of the host's too
    bool shared;                      // heron leaves other programs half of the host memory that it does not need
} MemoryBudget;

typedef struct {
    int context, parallel;
    int device_blocks[BLOCK_KINDS], host_blocks[BLOCK_KINDS];
    int layers, gpu_layers, cards;
    int host_expert_layers; // of the GPUs' layers, those whose routed experts are on the host
    Placement placement;
    bool has_disk;
    uint64_t request_bytes;
    SpeculationSettings speculation;
    const char *drafter; // its kind, for people; or NULL
    ModelSizes sizes[MEMORIES];
    MemoryBudget budget;
} MemoryPlan;

// It borrows from the cards. Logs a warning if --memory asks for more than there is.
MemoryBudget memory_budget(const EngineOptions *options, Driver *const *cards, int card_count);

// Refuses what does not fit, and says what would. With GPUs, the placement has a front. If it has no shares, the plan's
// own has those that suit the budget.
bool plan_make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err);

ModelLimits plan_limits(const MemoryPlan *plan);
size_t plan_block_bytes(const MemoryPlan *plan, BlockKind kind);
ModelSizes plan_sizes(const MemoryPlan *plan); // over all the memories
uint64_t plan_total(const MemoryPlan *plan, int memory);
uint64_t plan_gpu_total(const MemoryPlan *plan);
uint64_t plan_host_cache_bytes(const MemoryPlan *plan);
uint64_t plan_overhead_bytes(const MemoryPlan *plan); // the program itself, requests, and the cache's indexes

// Appends a few lines, for people.
void plan_describe(const MemoryPlan *plan, Buffer *out);
