// A model's weights, KV pages and recurrent states on its devices, and its forward pass.
// A checkpoint's drafter is loaded with it. Its own K, V and state are under the same page and state numbers, and every
// step keeps them up to date, so whatever caches or moves a block need not know of it.
#pragma once

#include "base/turns.h"
#include "device/check/check.h"
#include "model/checkpoint.h"

// What to make room for. Callers hand out the pages and states, and keep their steps within these.
typedef struct {
    int context; // positions of any one sequence
    int rows;    // of one step
    int pages, window_pages, states;
    int output_rows; // in one step; a step has no more spans than that, unless the model is an encoder
    int journals;    // sequences with drafts in one step
    int drafts;      // the most that each of those has; with none, no drafter is loaded
} ModelLimits;

// What the cache moves: a page of the full-attention layers, a recurrent state, or a page of the sliding layers.
typedef enum { BLOCK_PAGE, BLOCK_STATE, BLOCK_WINDOW_PAGE, BLOCK_KINDS } BlockKind;

typedef struct {
    uint64_t weights, scratch;
    size_t block_bytes[BLOCK_KINDS];
    uint64_t widening; // how much of `weights` is from layouts that are wider than the file's types
} ModelSizes;

void model_sizes_add(ModelSizes *sum, ModelSizes more);

// Where a model runs.
typedef struct {
    Device *devices[MAX_CARDS]; // the last has the output head and the drafter
    int count;
    bool tensor_parallel;    // each has some of every layer's heads and FFN columns, and not some of the layers
    float shares[MAX_CARDS]; // in proportion; all are above 0 if there are several
    Device *front;           // for the embedding and the first layers, if there are to be any
    int front_layers;        // fewer than the model has
    int front_expert_layers; // the front also has the routed experts of the model's first so many
    Turns *turns;            // passed on between matrices, so that a load does not hold up other models; or NULL
} Placement;

static inline Placement placement_on(Device *device) {
    return (Placement){{device}, .count = 1};
}

// The layers of one of the devices. With fewer layers than devices, the first have none.
int placement_layers(const Placement *placement, int layers, int index);

// Says why a model cannot be divided so. The functions below need that it can.
bool placement_check(const Placement *placement, const Checkpoint *checkpoint, Error *err);

// What model_load would take beside the pages and states: on the host, which includes the front, and then on each of
// the devices. It reads nothing, and fails only for want of memory.
bool model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                   ModelSizes sizes[1 + MAX_CARDS], Error *err);

// Only the kernels that this model and its drafter use, at small sizes. It reads no weights. The error says what to do
// next.
bool device_check_model(const CheckTarget *target, const Checkpoint *checkpoint, Error *err);

typedef struct Model Model;

// The devices must outlive the model, and hold its memory. Keeps no reference to the checkpoint.
Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err);
void model_free(Model *model);

// Asks for the best `wanted` of each output row's first `count` logits. Zeroed, it asks for nothing.
typedef struct {
    int count, wanted;
    bool with_totals;
    bool hidden; // keeps every row's hidden state too, if the model has a pooling
} TopKRequest;

// Starts a step, which must not change until it is collected.
void model_submit(Model *model, const Step *step, TopKRequest request);

// Each waits for the step, and returns its output rows' logits as [output rows, vocabulary], or their selections. Valid
// until the next submit. A step with no output rows may be left running, so that the next can start on the first
// devices, and its failure then shows later.
const float *model_collect(Model *model, Error *err);
const TopLogits *model_collect_best(Model *model, Error *err);

// One output row's logits, from the step that was last collected.
bool model_read_logits(Model *model, int output_row, float *out, Error *err);

// Some rows' hidden states after the last norm, as [count, width], from the step that was last collected.
bool model_read_hidden(Model *model, int first_row, int count, float *out, Error *err);

// These three are for between steps.
void model_copy_block(Model *model, BlockKind kind, int from, int to);
bool model_save_block(Model *model, BlockKind kind, int index, void *out);
void model_load_block(Model *model, BlockKind kind, int index, const void *in);
