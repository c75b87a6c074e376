// A GGUF that is yet to be written: its header, and where each tensor's bytes will come from.
#pragma once

#include "convert/convert.h"
#include "convert/importance.h"
#include "format/gguf_writer.h"
#include "model/checkpoint.h"

typedef struct {
    Tensor source;     // without rows, `bytes` of its file are copied as they are
    int interleave;    // if not 0, each head of this many rows is written with its RoPE pairs adjacent
    const void *ready; // or else, the bytes themselves
    uint64_t offset;   // from the end of the header
    uint64_t bytes;
} Piece;

// Starts zeroed, but for the recipe, its rules and the importance.
typedef struct {
    Recipe recipe;
    const TypeRules *rules;
    const Importance *importance;
    GgufWriter writer;
    Piece *pieces;
    size_t count, capacity;
    uint64_t weights;
    int weighed; // matrices that the importance has an entry for
    float rope_divisors[MAX_HEAD_DIM / 2];
} Blueprint;

// `stored` describes the tensor in the new file. A converted source gets its importance here.
bool blueprint_add(Blueprint *blueprint, const StoredTensor *stored, Piece piece, Error *err);

// Every key and tensor of the input. The matrices that it or its MTP head, which may be NULL, names take the mix's
// types.
bool blueprint_from_gguf(Blueprint *blueprint, const Checkpoint *input, const Checkpoint *mtp, Error *err);

// What llama.cpp's converter would write. `mtp` and `target` may be NULL. The first two are quantised, and must outlive
// the blueprint.
bool blueprint_from_folder(Blueprint *blueprint, Checkpoint *input, Checkpoint *mtp, const Checkpoint *target,
                           Error *err);

bool blueprint_write(const Blueprint *blueprint, const Buffer *header, const ConvertRequest *request, Error *err);
