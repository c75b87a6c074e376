// The parts of a forward pass, for a model and its drafters.
#pragma once

#include "model/parts.h"

// Where a mixer or an FFN reads and writes.
typedef struct {
    const DeviceBuffer *input, *norm; // the second may be NULL
    DeviceBuffer *output;
    Epilogue epilogue;
    bool output_rows_only; // for an FFN: the rows are the step's output rows
} Route;

// x += f(norm(x)), as nearly every layer has it.
static inline Route onto_residual(DeviceBuffer *x, const DeviceBuffer *norm) {
    return (Route){x, norm, x, EPILOGUE_ADD, false};
}

// Names the step on the shard's device, and works out its rotations.
void shard_begin(const Shard *shard, const Step *step);

void attention_mixer(const Shard *shard, const AttentionLayer *weights, Route route);
void feed_forward(const Shard *shard, const FeedForward *weights, Route route); // dense, or a mixture
void mixture_of_experts(const Shard *shard, const FeedForward *weights, Route route);

// All of attention_mixer that later rows depend on.
void store_keys_and_values(const Shard *shard, const AttentionLayer *weights, const DeviceBuffer *input,
                           const DeviceBuffer *norm);

// Puts norm(input), or the input itself, as the `part`th of `parts` into each row of the output.
void place_rows(const Shard *shard, const DeviceBuffer *input, const DeviceBuffer *norm, DeviceBuffer *output, int part,
                int parts);

// Takes the residual through the layers of the shard's stage. After the model's last, the output rows' rows are in
// `picked`.
void run_layers(const Model *model, const Shard *shard);
