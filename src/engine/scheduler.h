// Decides what each step carries. It touches no tensor and has no thread: the engine calls plan, runs the step, and
// calls commit.
//
// Sequences are admitted in order of arrival, once the pools have room for their prompts. Every one that is replying
// gets a row in every step, and perhaps drafts after it, and those that are reading a prompt share a budget. When a
// pool runs out, the youngest gives up its pages and waits again; it resumes from whatever the cache has kept.
#pragma once

#include "engine/speculation/speculator.h"
#include "engine/stats.h"

typedef TAILQ_HEAD(Sequences, Sequence) Sequences;

typedef struct {
    Cache *cache;
    Sampler *sampler;
    int parallel, step_rows;
    bool encodes;      // the model is an encoder, so every prompt is indivisible
    double depth_cost; // a row costs 1 + its position × this
    Speculator speculator;

    Sequences waiting, running; // both in order of arrival
    int64_t arrivals;
    PrefixHash drafted_scope;        // the scope for which the drafter was last reset
    uint64_t slots;                  // a bit for each slot that a running job has
    Sequence *spans[MAX_STEP_SPANS]; // the sequence of each span of the step that was planned
    EngineStats stats;
} Scheduler;

// Fill in the fields up to `speculator`, then call this. The scheduler must not move afterwards. The cache must have at
// least the blocks that a memory plan gives it, and a step must have more rows than the sequences and their drafts.
void scheduler_init(Scheduler *scheduler);

void scheduler_add(Scheduler *scheduler, Sequence *sequence);

static inline bool scheduler_is_idle(const Scheduler *scheduler) {
    return !scheduler->stats.running && !scheduler->stats.waiting;
}

// Whether a client is watching tokens arrive.
bool scheduler_is_streaming(const Scheduler *scheduler);

// Ends cancelled jobs, admits waiting ones, drafts, and fills the step, giving prompts about `budget` of cost. Returns
// the step's cost, which is 0 if it has no rows and need not run.
double scheduler_plan(Scheduler *scheduler, double budget, Step *step);

// Takes what the step gave, and moves each sequence on. If `outputs` is NULL, the step failed with `err`.
void scheduler_commit(Scheduler *scheduler, const Step *step, Outputs *outputs, const Error *err);

// Ends every job as cancelled.
void scheduler_cancel_all(Scheduler *scheduler);

EngineStats scheduler_stats(const Scheduler *scheduler);
