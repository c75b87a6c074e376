// A model on its device, within a memory plan.
#pragma once

#include "engine/cache/cache.h"
#include "engine/plan.h"

typedef struct {
    Storage storage; // first, so that its functions can cast
    Device *device;
    const char *kernels;
    int threads;
    MemoryPlan plan;
    Model *model;
    Step *step; // with room for as many spans as may run at once
} Runner;

// Opens the device and makes the plan, reading no weights. Close the runner whatever the result.
bool runner_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err);
bool runner_load(Runner *runner, const Checkpoint *checkpoint, Error *err);
void runner_close(Runner *runner);

// Runs the step, and returns its picks' logits, valid until the next.
const float *runner_step(Runner *runner, Error *err);
