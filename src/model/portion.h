// What one of several devices has of each layer, when they work on it side by side.
#pragma once

#include "model/model.h"

// Zeroed, it is all.
typedef struct {
    Share heads, kv_heads; // with fewer KV heads than devices, several have the same one
    Share gdn_key_heads;   // each with the value heads that read it
    Share ffn_columns;
    Share expert_columns; // the same of every expert
} Portion;

Portion portion_of(const Placement *placement, const Checkpoint *checkpoint, int index);

// These make a portion look like a narrower model.
ModelConfig portion_config(const Portion *portion, const ModelConfig *whole);
LayerTensors portion_tensors(const Portion *portion, const Checkpoint *checkpoint, int layer);
