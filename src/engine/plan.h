// How much memory goes to what. It is settled before anything is loaded, and nothing grows afterwards.
#pragma once

#include "base/buffer.h"
#include "device/gpu/driver.h"
#include "engine/speculation/settings.h"
#include "model/model.h"

typedef enum { MEMORY_HOST, MEMORY_GPU, MEMORIES } MemoryKind;

typedef struct {
    uint64_t bytes[MEMORIES];         // that heron may plan for
    const char *limited_by[MEMORIES]; // "free memory"; NULL for a GPU that is not there
    uint64_t gpu_own_bytes;           // what the GPU takes beyond this comes out of the host's too
    bool shared;                      // heron leaves other programs half of the host memory that it does not need
} MemoryBudget;

typedef struct {
    int context, parallel;
    int device_blocks[BLOCK_KINDS], host_blocks[BLOCK_KINDS];
    int layers, gpu_layers;
    bool has_disk;
    SpeculationSettings speculation;
    const char *drafter; // its kind, for people; or NULL
    ModelSizes sizes[MEMORIES];
    MemoryBudget budget;
} MemoryPlan;

// `gpu` is NULL if there is none.
MemoryBudget memory_budget(const EngineOptions *options, const GpuInfo *gpu);

// Refuses what does not fit, and says what would. With a GPU, the placement has both devices.
bool plan_make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err);

ModelLimits plan_limits(const MemoryPlan *plan);
size_t plan_block_bytes(const MemoryPlan *plan, BlockKind kind);
uint64_t plan_total(const MemoryPlan *plan, MemoryKind memory);

// Appends a few lines, for people.
void plan_describe(const MemoryPlan *plan, Buffer *out);
