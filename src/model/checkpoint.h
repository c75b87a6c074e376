// A model or a drafter on disk, as a configuration and tensors by role, whether it is a GGUF or a Hugging Face folder.
#pragma once

#include "base/error.h"
#include "format/gguf.h"
#include "format/tensor.h"
#include "model/config.h"
#include "model/overrides.h"
#include "text/tokenizer.h"

// DFlash2's convolution around a mixer or an FFN.
typedef struct {
    Tensor base;       // [2 × conv_taps, D]
    Tensor projection; // [2 × conv_taps × D / conv_group, D]
} ConvolutionTensors;

// With D as the model's width, F the FFN's, and C = 2 × key_heads × key_dim + value_heads × value_dim.
typedef struct {
    Tensor mixer_norm, ffn_norm; // [D]

    Tensor query;                            // [heads × head_dim, D]; twice the rows when gated
    Tensor key, value;                       // [kv_heads × head_dim, D]
    Tensor query_bias, key_bias, value_bias; // Qwen2 only
    Tensor query_norm, key_norm;             // [head_dim]; Qwen3 and later
    Tensor attention_out;                    // [D, heads × head_dim]

    Tensor gdn_qkv;                     // [C, D]
    Tensor gdn_gate;                    // [value_heads × value_dim, D]
    Tensor gdn_alpha, gdn_beta;         // [value_heads, D]
    Tensor gdn_conv;                    // [C, conv_taps]
    Tensor gdn_decay_rate, gdn_dt_bias; // [value_heads]; the rate reads as -exp(A_log)
    Tensor gdn_norm;                    // [value_dim]
    Tensor gdn_out;                     // [D, value_heads × value_dim]

    Tensor ffn_gate, ffn_up; // [F, D]; in a mixture, the shared expert's
    Tensor ffn_down;         // [D, F]

    Tensor router;                   // [experts, D]
    Tensor shared_router;            // [1, D]: the shared expert's score
    Tensor experts_gate, experts_up; // stacks of [experts' width, D]
    Tensor experts_down;             // a stack of [D, experts' width]

    ConvolutionTensors mixer_convolution, ffn_convolution;
} LayerTensors;

typedef struct CheckpointFiles CheckpointFiles;

// An MTP head has one attention layer, with its model's dimensions.
typedef enum { CHECKPOINT_MODEL, CHECKPOINT_MTP, CHECKPOINT_DFLASH } CheckpointKind;

typedef struct Checkpoint {
    CheckpointKind kind;
    ModelConfig config;
    DflashConfig dflash;
    RecommendedSampling sampling;
    Rope rope;               // the file's own, before any override
    int first_block, blocks; // as a GGUF numbers layers: this checkpoint's first, and a model's with its MTP head's
    Tensor embedding;        // [vocabulary, D]; absent, like the head, in a drafter that borrows its target's
    Tensor head;             // [vocabulary, D]; absent when tied to the embedding
    Tensor final_norm;       // [D]
    LayerTensors *layers;

    Tensor fuse;                     // a drafter's input: [D, 2 × D] for MTP, [D, taps × D] for DFlash
    Tensor hidden_norm;              // [D]: before that for MTP, and after it for DFlash
    Tensor embedding_norm;           // [D]; MTP only
    Tensor selector;                 // [selector_rank, D]; DFlash2 only, like the next two
    Tensor predecessors, successors; // [vocabulary, selector_rank]

    bool has_mtp;               // a model's files hold its MTP head too
    struct Checkpoint *drafter; // owned, or NULL: see drafter.h

    char *name;            // for people and clients: the file's stem, the folder's name, or OWNER/REPO in a hub cache
    const char *type_name; // "Q4_K_M", "BF16"
    const TypeMix *mix;    // that the weights are quantised to as they are read, or NULL
    uint64_t parameters;   // of the tensors above
    uint64_t weight_bytes; // likewise
    uint64_t parameters_by_type[WEIGHT_TYPE_LIMIT];

    // Where the tokenizer and the chat template are: exactly one is set.
    const Gguf *gguf;
    const char *folder;

    CheckpointFiles *files;
} Checkpoint;

// Reads headers only. On success every tensor that the config calls for exists, has the right shape and a supported
// type, and lies inside its file.
Checkpoint *checkpoint_open(const char *path, Error *err);
// Whatever an override changes is in the checkpoint's config.
Checkpoint *checkpoint_open_with(const char *path, const ConfigOverrides *overrides, Error *err);
// The MTP head in a model's files, or in a GGUF of its own.
Checkpoint *checkpoint_open_mtp(const char *path, const ConfigOverrides *overrides, Error *err);
// A model, a DFlash drafter or a lone MTP head: whichever the files hold.
Checkpoint *checkpoint_open_any(const char *path, const ConfigOverrides *overrides, Error *err);
// Likewise, but a GGUF may hold tensors that have no role.
Checkpoint *checkpoint_open_to_convert(const char *path, Error *err);
void checkpoint_close(Checkpoint *checkpoint);

static inline Tokenizer *checkpoint_tokenizer(const Checkpoint *model, Error *err) {
    return tokenizer_load((TokenizerSource){model->gguf, model->folder, model->config.vocabulary}, err);
}

// What a model's logits come from: its head, or the embedding that it is tied to.
static inline const Tensor *checkpoint_head(const Checkpoint *model) {
    return model->head.file ? &model->head : &model->embedding;
}

// Of `parameters`, those that one token's pass uses: all but the experts that it does not choose.
uint64_t checkpoint_active_parameters(const Checkpoint *checkpoint);

// Appends about 64 KiB for each file of weights, which change whenever the file does, whatever path it was opened by.
bool checkpoint_fingerprint(const Checkpoint *checkpoint, Buffer *out, Error *err);
