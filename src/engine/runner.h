// A model on its device, with room for one sequence, which it extends step by step.
#pragma once

#include "engine/engine.h"
#include "engine/history.h"
#include "model/model.h"

typedef struct {
    EngineInfo info;
    Device *device;
    Model *model;
    Step *step;
    int32_t *pages;
    History history;
} Runner;

// Close it whatever the result.
bool runner_open(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err);
void runner_close(Runner *runner);

// Appends up to MAX_STEP_ROWS tokens to the history in one step, saving a snapshot if the sequence passes
// `snapshot_length`. With `logits`, gives the last token's, valid until the next step.
bool runner_extend(Runner *runner, const int32_t *tokens, int count, int snapshot_length, const float **logits,
                   Error *err);
