// How much memory goes to what. It is settled before anything is loaded, and nothing grows afterwards.
#pragma once

#include "base/buffer.h"
#include "engine/memory/budget.h"
#include "engine/speculation/settings.h"
#include "model/model.h"

// Memory for requests and replies, as text. The least is part of what the program is always allowed.
enum { MIN_REQUEST_MEMORY = 64 << 20, MAX_REQUEST_MEMORY = 1 << 30 };

typedef struct {
    int context, parallel;
    int rows;     // the most in one step
    int window;   // the tokens that a sequence keeps for its sliding layers, or 0
    bool encodes; // the model is an encoder: it takes each input whole, and keeps nothing of it
    int device_blocks[BLOCK_KINDS], host_blocks[BLOCK_KINDS];
    int layers, gpu_layers, cards;
    int host_expert_layers; // of the GPUs' layers, those whose routed experts are on the host
    Placement placement;
    bool has_disk;
    uint64_t request_bytes;
    SpeculationSettings speculation;
    const char *drafter; // the drafter's kind, for people; or NULL
    ModelSizes sizes[MEMORIES];
    MemoryBudget budget;
} MemoryPlan;

// Refuses what does not fit, and says what would. With GPUs, the placement must have a front device. If it gives the
// cards no shares, the plan chooses those that suit the budget.
bool plan_make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err);

ModelLimits plan_limits(const MemoryPlan *plan);
size_t plan_block_bytes(const MemoryPlan *plan, BlockKind kind);
int plan_least_window_pages(const MemoryPlan *plan); // that one sequence needs in order to fill a step
ModelSizes plan_sizes(const MemoryPlan *plan);       // over all the memories
uint64_t plan_total(const MemoryPlan *plan, int memory);
uint64_t plan_gpu_total(const MemoryPlan *plan);
uint64_t plan_host_cache_bytes(const MemoryPlan *plan);
uint64_t plan_overhead_bytes(const MemoryPlan *plan); // the program itself, requests, and the cache's indexes

// Appends the plan as a few lines, for people.
void plan_describe(const MemoryPlan *plan, Buffer *out);
