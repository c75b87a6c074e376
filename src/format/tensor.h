// A run of rows in a model file, read in one convention whichever kind of file holds it.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"
#include "format/blocks.h"

typedef enum {
    VALUES_AS_STORED,
    VALUES_PLUS_ONE,     // a norm weight stored centred on zero
    VALUES_NEGATIVE_EXP, // a decay rate stored as its logarithm
} ValueTransform;

// Row-major [rows, columns], so y = W·x. A vector is one row.
typedef struct {
    const File *file; // NULL for a tensor that the model does not have
    uint64_t offset;
    WeightType type;
    int rows, columns;
    ValueTransform transform; // applied by tensor_read_floats; only small float tensors have one
    int interleaved_head;     // if not 0, each head of this many rows is stored with its RoPE pairs adjacent
    bool random;              // the file has a hole here, and the weights are made up as they are read
} Tensor;

// Reads the stored blocks of `count` rows, with RoPE pairs half a head apart. Safe from several threads.
bool tensor_read_rows(const Tensor *tensor, int first, int count, void *out, Error *err);

// Reads all rows × columns values.
bool tensor_read_floats(const Tensor *tensor, float *out, Error *err);
