// A model's weights, KV pages and GDN slots on a device, and its forward pass.
// A checkpoint's drafter is loaded with it. Its own K, V and state are under the same page and slot numbers, and every
// step keeps them up to date, so whatever caches or moves a block need not know of it.
#pragma once

#include "device/device.h"
#include "format/checkpoint.h"

// What to make room for. Callers hand out the pages and slots, and keep their steps within these.
typedef struct {
    int context; // positions of any one sequence
    int pages, slots;
    int picks;        // in one step, and likewise spans
    int logs, drafts; // sequences with drafts in one step, and the most that each has. With none, no drafter is loaded.
} ModelLimits;

// A page or a slot, through all of the layers.
typedef enum { BLOCK_PAGE, BLOCK_SLOT, BLOCK_KINDS } BlockKind;

typedef struct {
    uint64_t weights, scratch;
    size_t block_bytes[BLOCK_KINDS];
} ModelSizes;

// Where a model runs.
typedef struct {
    Device *device;
    Device *front;    // for the embedding and the first layers, if there are to be any
    int front_layers; // fewer than the model has
} Placement;

// What model_load would take on each device, beside the pages and slots. It reads nothing.
ModelSizes model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                         ModelSizes *front);

typedef struct Model Model;

// The devices must outlive the model, and hold its memory. Keeps no reference to the checkpoint.
Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err);
void model_free(Model *model);

// Asks for the best `wanted` of each pick's first `count` logits. Zeroed, it asks for nothing.
typedef struct {
    int count, wanted;
    bool with_totals;
} Selecting;

// Starts a step, which must not change until it is collected.
void model_submit(Model *model, const Step *step, Selecting selecting);

// Each waits for the step, and returns its picks' logits as [picks, vocabulary], or their selections. Valid until the
// next submit.
const float *model_collect(Model *model, Error *err);
const Selection *model_collect_best(Model *model, Error *err);

// One pick's logits, from the step that was last collected.
bool model_read_logits(Model *model, int pick, float *out, Error *err);

// Between steps.
void model_copy_block(Model *model, BlockKind kind, int from, int to);
bool model_save_block(Model *model, BlockKind kind, int index, void *out);
void model_load_block(Model *model, BlockKind kind, int index, const void *in);
