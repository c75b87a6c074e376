// One sequence through a model and its drafter, with acceptance scripted by the caller.
#pragma once

#include "engine/runner.h"
#include "engine/speculation/model_drafter.h"

enum { ROUNDS_CONTEXT = 1024 };

// It points into itself, so it is not copied.
typedef struct {
    Checkpoint *checkpoint;
    Runner runner;
    ModelDrafter drafter;
    int32_t pages[ROUNDS_CONTEXT / PAGE_TOKENS];
    int32_t tokens[ROUNDS_CONTEXT]; // the caller's script
    Cursor cursor;
} Rounds;

// Takes MODEL and the engine's flags. Close it whatever the result.
bool rounds_open(Rounds *rounds, int argc, char **argv, Error *err);
void rounds_close(Rounds *rounds);

// Starts again, with the script's first tokens as the prompt.
bool rounds_prefill(Rounds *rounds, int length, Error *err);

// What the drafter guesses after the next token of the script. Returns how many it gave.
int rounds_draft(Rounds *rounds, int count, int32_t *drafts);

// Verifies `count` drafts, of which the first `accepted` follow the script, and moves past those.
bool rounds_verify(Rounds *rounds, int count, int accepted, Error *err);
