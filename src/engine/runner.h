// A model on its devices, within a memory plan.
#pragma once

#include "base/turns.h"
#include "engine/cache/cache.h"
#include "engine/hardware.h"
#include "engine/memory/plan.h"
#include "engine/outputs.h"

// What a model is given of hardware that it shares with others.
typedef struct {
    const Hardware *hardware; // must outlive the model
    Turns *turns;             // whoever uses the hardware's threads or drivers must have the turn
    MemoryBudget budget;
} Allowance;

typedef struct {
    Storage storage;
    Outputs outputs;
    Hardware hardware; // the runner's own, or if there are `turns` a copy of what it shares
    Turns *turns;
    Placement placement; // as it was asked for; the plan has the one that is used
    MemoryPlan plan;
    Model *model;
    Step *step; // with room for as many spans as may run at once
    int vocabulary;
    bool top_k_on_host;
    TopLogits *top_logits; // for top_k_on_host: one for each output row
    float *row;            // of logits
    float *hidden;         // [plan.rows, width], if the model has a pooling
} Runner;

// Opens hardware for this model alone, and makes the plan, reading no weights. Close the runner whatever the result.
bool runner_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err);

// As runner_plan, on shared hardware. The caller must have the turn for this call and for every later one.
bool runner_plan_within(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options,
                        const Allowance *allowance, Error *err);

// Loads the weights, passing the turn on now and then. On a GPU, first checks the kernels that the model uses.
bool runner_load(Runner *runner, const Checkpoint *checkpoint, Error *err);
void runner_close(Runner *runner);

// For callers that run steps with no cache: fills one of so many sequences' window tables, for the whole context, with
// a ring of its share of the window pool. False if that share is too small.
bool runner_window_ring(const Runner *runner, int sequence, int sequences, int32_t *table);

// Runs the step, and returns its output rows' logits, valid until the next.
const float *runner_step(Runner *runner, Error *err);

// Runs the step, and brings over only the best of each output row's first `count` logits.
Outputs *runner_step_top_k(Runner *runner, int count, bool with_totals, bool with_hidden, Error *err);
