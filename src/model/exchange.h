// How rows get from one device to another. The host only queues this, and never waits for it.
#pragma once

#include "model/parts.h"

// The ends of a layer's two halves.
typedef enum { AFTER_MIXER, AFTER_FFN } Juncture;

// Gives every shard of the first stage its lead's residual.
void share_embedding(const Model *model, Stage stage);

// Adds all of the stage's partial sums to each shard's residual, in the order of the shards.
void all_reduce(const Model *model, Stage stage, Juncture juncture);

// The residual and the taps, from a stage of one shard to the next stage.
void hand_on(const Model *model, const Shard *shard);
void take_over(const Model *model, Stage stage);
