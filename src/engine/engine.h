// Turns prompts into tokens, on a thread of its own. It knows nothing of text or chat.
#pragma once

#include "engine/job.h"
#include "engine/stats.h"
#include "format/checkpoint.h"

typedef struct {
    int context;         // tokens of prompt and reply; 0 for the smaller of the model's and DEFAULT_CONTEXT
    int threads;         // 0 for one a physical core
    const char *kernels; // a CPU kernel set by name; NULL for the best that the machine runs
} EngineOptions;

enum { DEFAULT_CONTEXT = 32768 };

typedef struct {
    int context, threads;
    const char *kernels;
} EngineInfo;

typedef struct Engine Engine;

// Loads the weights and runs a prefill and a decode step. Keeps no reference to the checkpoint.
Engine *engine_open(const Checkpoint *checkpoint, const EngineOptions *options, Error *err);

// Finishes every job that is left as cancelled.
void engine_close(Engine *engine);

const EngineInfo *engine_info(const Engine *engine);

// From any thread, without waiting for a step.
EngineStats engine_stats(Engine *engine);

// Whether a prompt of this length can be answered. A job whose prompt cannot finishes with the same error.
bool engine_accepts(const Engine *engine, int prompt_length, Error *err);

// Queues a job, from any thread, without waiting. Jobs run in order of arrival.
void engine_submit(Engine *engine, Job *job);
