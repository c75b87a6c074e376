// Gives each tensor in a model's files its role in the checkpoint.
#pragma once

#include "format/tensor_table.h"
#include "model/checkpoint.h"
#include "model/config_readers.h"

// Whether the files hold an MTP head. A fine-tune may have kept the setting and dropped the tensors.
bool roles_find_mtp(const Checkpoint *checkpoint, const TensorTable *table);

// Fills the checkpoint's tensors and their totals, given its kind, its files' config, its zeroed layers and which kind
// of file it is. An MTP head's config becomes that of its one layer. Refuses a tensor that is missing, of the wrong
// shape or type, or left over.
bool roles_assign(Checkpoint *checkpoint, const TensorTable *table, const ConfigReading *reading, Error *err);

// Refuses a tensor of a type that heron cannot read.
bool roles_check_type(const StoredTensor *stored, bool in_gguf, Error *err);

// Refuses drafters of other designs that share DFlash's architecture name.
bool roles_refuse_look_alikes(const TensorTable *table, Error *err);
