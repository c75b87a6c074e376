// A run of rows in a model file, read in one convention whichever kind of file holds it.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"
#include "quant/blocks.h"

typedef enum {
    VALUES_AS_STORED,
    VALUES_PLUS_ONE,     // a norm weight stored centred on zero
    VALUES_NEGATIVE_EXP, // a decay rate stored as its logarithm
} ValueTransform;

// From GDN value heads grouped by key head, as in folders, to tiled ones, as in a GGUF. Zeroed, it moves nothing.
typedef struct {
    int first, head_size; // the first head's row or column, and how many each has
    int key_heads, group;
} HeadTiling;

// What happens to a tensor's weights between the file and the reader.
typedef struct {
    bool active;
    WeightType from;
    HeadTiling rows, columns;
    const float *importance; // borrowed; see Encoding
    int importance_rows;     // if not 0, each run of so many rows is an expert, with an importance of its own
} Conversion;

// Some consecutive things, such as heads, of a number of them.
typedef struct {
    int first, count, of;
} Share;

// Rows or columns in which all of those things come `repeats` times, each `size` wide.
typedef struct {
    int size, repeats;
} Band;

// Leaves a tensor only a share of its rows or its columns. Zeroed, it leaves all.
typedef struct {
    Share share;
    Band bands[2]; // together, the whole tensor
    bool of_columns;
} Cut;

typedef struct {
    const File *file;
    uint64_t offset;
} Location;

// The matrices of a layer's experts, which read as one on top of another wherever each is stored.
typedef struct {
    const Location *starts; // borrowed
    int rows;               // of each; 0 for a tensor that is no stack
} Stack;

// Row-major [rows, columns], so y = W·x. A vector is one row.
typedef struct {
    const File *file; // NULL for a tensor that the model does not have
    const char *name; // in that file; the parts of a joined tensor share one
    uint64_t offset;
    WeightType type; // as it is read
    int rows, columns;
    ValueTransform transform; // applied by tensor_read_floats and by a conversion; only small float tensors have one
    int interleaved_head;     // if not 0, each head of this many rows is stored with its RoPE pairs adjacent
    bool random;              // the file has a hole here, and the weights are made up as they are read
    Stack stack;
    Conversion conversion;
    Cut cut; // after all of the above, and already counted in `rows` or `columns`
} Tensor;

// Columns must be cut between blocks.
void tensor_cut(Tensor *tensor, Cut cut);

// From now on the tensor reads as this type.
void tensor_convert(Tensor *tensor, WeightType type);

// Reads the blocks of `count` rows, with RoPE pairs half a head apart. Safe from several threads.
bool tensor_read_rows(const Tensor *tensor, int first, int count, void *out, Error *err);

// Reads all rows × columns values.
bool tensor_read_floats(const Tensor *tensor, float *out, Error *err);
