// One safetensors file's table of tensors, checked against the file's size.
#pragma once

#include "format/tensor_table.h"

// Adds the tensors of an open file, which must outlive the table.
bool safetensors_list(const File *file, TensorTable *table, Error *err);
