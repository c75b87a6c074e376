// Every tensor that a checkpoint may have: its names in both kinds of file, and its shape.
#pragma once

#include "format/tensor_table.h"
#include "model/checkpoint.h"

typedef enum {
    ONE,
    WIDTH,
    FFN_WIDTH,
    EXPERTS,
    EXPERT_WIDTH,
    VOCABULARY,
    HEAD_DIM,
    QUERIES, // with their gates
    KEYS,
    ATTENDED,
    GDN_CHANNELS,
    GDN_VALUES,
    GDN_HEADS,
    GDN_VALUE_DIM,
    GDN_TAPS,
    FUSED,
    CONVOLUTION_TAPS, // of both sides
    CONVOLUTION_WEIGHTS,
    SELECTOR_RANK,
    EXTENT_LIMIT,
} Extent;

// Which checkpoints, or which of their layers, have a role.
typedef enum {
    IN_ALL,
    IN_QWEN35,
    IN_OLDER, // families before Qwen3.5
    IN_ATTENTION,
    IN_BIASED_ATTENTION,
    IN_NORMED_ATTENTION,
    IN_GDN,
    IN_DENSE,
    IN_MIXTURE,
    IN_SHARING_MIXTURE, // one with a shared expert
    IN_MODEL,
    IN_MTP,
    IN_DFLASH,
    IN_DFLASH2,
    PLACE_LIMIT,
} Place;

// How some files differ from the checkpoint's convention.
typedef enum {
    PLAIN,
    NORM,        // centred on zero in Qwen3.5 folders
    DECAY_RATE,  // a logarithm in folders
    ROTATED,     // RoPE pairs are adjacent in Llama GGUFs
    OPTIONAL,    // the embedding, or the target's own, stands in for it
    UNQUANTISED, // a small table that stays floats
    STACKED,     // one such matrix for each expert. The folder's name follows "mlp.experts.NUMBER."
} Quirk;

typedef struct {
    size_t field; // the Tensor's offset in its struct
    Place place;
    const char *gguf_name, *folder_name; // after the prefix of the layer, the model or the MTP head
    Extent rows, columns;
    Quirk quirk;
} Role;

// A GGUF tensor that holds several roles, one after another.
typedef struct {
    const char *name;
    Place place;
    bool vectors; // they make one long row, where matrices stack
    size_t count, fields[3];
} Join;

// A GGUF tensor that holds each expert's gate rows, and then its up rows.
#define JOINED_EXPERTS "ffn_gate_up_exps.weight"

// Each ends with a zeroed entry.
extern const Role CHECKPOINT_ROLES[], LAYER_ROLES[];
extern const Join JOINS[];

// `layer` is ignored for the places of whole checkpoints.
bool role_is_in(const Checkpoint *checkpoint, int layer, Place place);

// Everything about a role's tensor but where it is and its type.
Tensor role_describe(const Checkpoint *checkpoint, const Role *role);

// Whether a GGUF's tensor of this name is one of the matrices that a mix gives a type.
bool role_names_matrix(const char *gguf_name);

// Visits every tensor that a checkpoint has. Starts zeroed.
typedef struct {
    const Role *role;
    Tensor *tensor;
    int layer; // -1 for the checkpoint's own roles
    char gguf_name[MAX_TENSOR_NAME];
} RoleWalk;

bool role_walk_next(const Checkpoint *checkpoint, RoleWalk *walk);

// `owner` is the Checkpoint or the LayerTensors.
static inline Tensor *role_tensor(const void *owner, size_t field) {
    return (Tensor *)((const char *)owner + field);
}
