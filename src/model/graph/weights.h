// What holds for the tensors in a model's files, whichever weights the family asks for.
#pragma once

#include "format/tensor.h"
#include "format/tensor_table.h"

// Whether a tensor is one that never reaches a text model's logits, as a vision tower's is.
bool tensor_plays_no_part(const char *name);

// A folder's names start with whatever modules the model lay in when it was saved: "model.language_model.", a trainer's
// "module." or "base_model.model.", or none. This finds those before `ending`, and otherwise leaves `prefix` alone.
bool find_tensor_prefix(const TensorTable *table, const char *ending, char prefix[MAX_TENSOR_NAME]);

// Refuses a tensor of a type that heron cannot read.
bool check_tensor_type(const StoredTensor *stored, bool in_gguf, Error *err);

// Points a tensor, whose rows and columns are set, at the stored one of this name, and marks that as used.
bool locate_tensor(const TensorTable *table, const char *name, bool in_gguf, Tensor *tensor, Error *err);
