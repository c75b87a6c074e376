// The tensors that a model's files hold, by their names there. A zeroed table is empty and ready.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "quant/blocks.h"

enum { MAX_TENSORS = 1 << 16, MAX_TENSOR_NAME = 160, MAX_TENSOR_RANK = 8 };

typedef struct {
    char name[MAX_TENSOR_NAME];
    const File *file;
    uint64_t offset;
    uint64_t rows, columns;          // columns is the last dimension, and rows the product of those before it
    uint64_t shape[MAX_TENSOR_RANK]; // row-major
    size_t rank;
    uint32_t gguf_type;    // as a GGUF numbers it, even if it is foreign
    char foreign_type[16]; // if not empty, the name of a type that heron cannot read: `type` and `bytes` are unset
    WeightType type;
    uint64_t bytes;
    bool used; // the model has found a role for it
} StoredTensor;

typedef struct {
    StoredTensor *tensors;
    size_t count, capacity;
} TensorTable;

bool stored_tensor_set_name(StoredTensor *tensor, Slice name, Error *err);

// Sets the shape, rows, columns and bytes. The type must be set.
bool stored_tensor_set_shape(StoredTensor *tensor, const uint64_t *shape, size_t rank, Error *err);

// Makes the offset, which counted from `data_start`, absolute, and checks that the tensor lies inside the file.
bool stored_tensor_place(StoredTensor *tensor, const File *file, uint64_t data_start, Error *err);

bool tensor_table_add(TensorTable *table, const StoredTensor *tensor, Error *err);

// Readies the table for look-ups, and refuses tensors that share a name or bytes.
bool tensor_table_index(TensorTable *table, Error *err);

// NULL when absent.
StoredTensor *tensor_table_find(const TensorTable *table, const char *name);

void tensor_table_free(TensorTable *table);
