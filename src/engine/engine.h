// Turns prompts into tokens, on a thread of its own. It knows nothing of text or chat.
#pragma once

#include "engine/job.h"
#include "engine/runner.h"
#include "engine/stats.h"

typedef struct {
    int context, threads;
    const char *device,
        *reason; // for people; `reason` names the device and says why, or is empty if there was no choice
    MemoryPlan plan;
    size_t counted_tokens; // tokenising may stop here; the refusal of a longer prompt then says "at least"
} EngineInfo;

typedef struct Engine Engine;

// Plans memory, loads the weights, and runs a prefill and a decode step. Keeps no reference to the checkpoint.
Engine *engine_open(const Checkpoint *checkpoint, const EngineOptions *options, const Allowance *allowance, Error *err);

// Finishes every job that is left as cancelled, and spends a moment saving the cache to disk.
void engine_close(Engine *engine);

const EngineInfo *engine_info(const Engine *engine);

// May be called from any thread, and does not wait for a step.
EngineStats engine_stats(Engine *engine);

// Whether a prompt of this length can be answered.
bool engine_accepts(const Engine *engine, int prompt_length, Error *err);

// Queues a job, from any thread, without waiting. Its prompt must be one that the engine accepts; with a pooling, it
// may also fill the context. Out of memory, the job finishes at once, on the caller's thread.
void engine_submit(Engine *engine, Job *job);

// Queues several jobs at once, so that they share their first step.
void engine_submit_all(Engine *engine, Job *const *jobs, int count);

// Drops all of the owner's cache that no running job holds, or everyone's for the zeroed Owner. Waits for the step in
// progress.
void engine_flush_cache(Engine *engine, const Owner *owner);
