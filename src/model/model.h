// A model's weights, KV pages and GDN slots on a device, and its forward pass.
#pragma once

#include "device/device.h"
#include "format/checkpoint.h"

// What to make room for. Callers hand out the pages and slots, and keep their steps within these.
typedef struct {
    int context; // positions of any one sequence
    int pages, slots;
    int picks; // in one step
} ModelLimits;

// A page or a slot, through all of the layers.
typedef enum { BLOCK_PAGE, BLOCK_SLOT, BLOCK_KINDS } BlockKind;

typedef struct {
    uint64_t weights, scratch;
    size_t block_bytes[BLOCK_KINDS];
} ModelSizes;

// What model_load would take, beside the pages and slots. It reads nothing.
ModelSizes model_measure(const Checkpoint *checkpoint, Device *device, const ModelLimits *limits);

typedef struct Model Model;

// The device must outlive the model, and holds its memory. Keeps no reference to the checkpoint.
Model *model_load(const Checkpoint *checkpoint, Device *device, const ModelLimits *limits, Error *err);
void model_free(Model *model);

// Starts a step, which must not change until it is collected.
void model_submit(Model *model, const Step *step);

// Waits for the step, and returns its picks' logits as [picks, vocabulary], valid until the next submit.
const float *model_collect(Model *model, Error *err);

// Between steps.
void model_copy_block(Model *model, BlockKind kind, int from, int to);
void model_save_block(Model *model, BlockKind kind, int index, void *out);
void model_load_block(Model *model, BlockKind kind, int index, const void *in);
