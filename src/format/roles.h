// Gives each tensor in a model's files its role in the checkpoint.
#pragma once

#include "format/checkpoint.h"
#include "format/config_readers.h"
#include "format/tensor_table.h"

// Fills the checkpoint's tensors and their totals, given its config, its zeroed layers and which kind of file it is.
// Refuses a tensor that is missing, of the wrong shape or type, or left over.
bool roles_assign(Checkpoint *checkpoint, const TensorTable *table, const ConfigReading *reading, Error *err);
