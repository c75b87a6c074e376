// A model or a drafter on disk, as a configuration and a graph of ops over its tensors, whether it is a GGUF or a
// Hugging Face folder.
#pragma once

#include "base/json.h"
#include "format/files.h"
#include "format/gguf_writer.h"
#include "model/graph/graph.h"
#include "model/overrides.h"

// An MTP head is one layer, with its model's dimensions.
typedef enum { CHECKPOINT_MODEL, CHECKPOINT_MTP, CHECKPOINT_DFLASH } CheckpointKind;

typedef struct Checkpoint {
    const struct Family *family;
    CheckpointKind kind;
    ModelConfig config;
    void *own; // the family's settings
    Graph graph;
    RecommendedSampling sampling;
    Rope rope;  // the file's own, before any override
    int blocks; // as a GGUF counts layers: a model's with its MTP head's

    bool has_mtp;               // a model's files hold its MTP head too
    struct Checkpoint *drafter; // owned, or NULL: see drafter.h

    char *name;            // for people and clients: the file's stem, the folder's name, or OWNER/REPO in a hub cache
    const char *type_name; // "Q4_K_M", "BF16"
    const TypeMix *mix;    // that the weights are quantised to as they are read, or NULL
    uint64_t parameters;   // of the graph's weights
    uint64_t weight_bytes; // of those weights, as they are read
    uint64_t parameters_by_type[WEIGHT_TYPE_LIMIT];

    // Where the tokenizer and the chat template are: exactly one is set.
    const Gguf *gguf;
    const char *folder;

    CheckpointFiles *files;
} Checkpoint;

// Reads headers only. On success every tensor that the family calls for exists, has the right shape and a supported
// type, and lies inside its file.
Checkpoint *checkpoint_open(const char *path, Error *err);
// Whatever an override changes is in the checkpoint's config.
Checkpoint *checkpoint_open_with(const char *path, const ConfigOverrides *overrides, Error *err);
// The MTP head in a model's files, or in a GGUF of its own.
Checkpoint *checkpoint_open_mtp(const char *path, const ConfigOverrides *overrides, Error *err);
// A model, a drafter or a lone MTP head: whichever the files hold.
Checkpoint *checkpoint_open_any(const char *path, const ConfigOverrides *overrides, Error *err);
// Whichever the files hold, and a GGUF may also have tensors that its family does not name.
Checkpoint *checkpoint_open_to_convert(const char *path, Error *err);
void checkpoint_close(Checkpoint *checkpoint);

// Where a configuration comes from: exactly one of the first three is set. All are borrowed.
typedef struct {
    const Gguf *gguf;
    const char *folder;
    json_object *config_json;

    GgufWriter *writer;        // receives the keys that a GGUF of the model has, but for its tokenizer's; or NULL
    bool writes_mtp;           // that GGUF will hold an MTP head too
    const ModelConfig *target; // of a drafter that is being written; or NULL
} OutlineSource;

// A checkpoint of which only the configuration is known. Its graph's weights have shapes, and are in no file.
Checkpoint *checkpoint_outline(OutlineSource source, const ConfigOverrides *overrides, Error *err);

static inline Tokenizer *checkpoint_tokenizer(const Checkpoint *model, Error *err) {
    return tokenizer_load((TokenizerSource){model->gguf, model->folder, model->config.vocabulary}, err);
}

// Whether the output head is a matrix of its own, and not the embedding.
static inline bool checkpoint_has_own_head(const Checkpoint *model) {
    return model->graph.head && model->graph.head != model->graph.embedding;
}

// Refuses an encoder, for whatever needs logits.
static inline bool checkpoint_check_head(const Checkpoint *model, Error *err) {
    return model->graph.head || FAIL(err, ERROR_UNSUPPORTED, "%s is an encoder, which gives no logits", model->name);
}

// The tensor that has this name in a GGUF of the model, or NULL.
const Tensor *checkpoint_tensor(const Checkpoint *checkpoint, const char *gguf_name);

// Of `parameters`, those that one token's pass uses: all but the experts that it does not choose.
uint64_t checkpoint_active_parameters(const Checkpoint *checkpoint);

// The weights that multiply every row of a prompt: the active matrices, but for the head and the last layer's tail.
uint64_t checkpoint_prefill_parameters(const Checkpoint *checkpoint);

// The query heads' widths, summed over the layers that see the whole context.
int64_t checkpoint_attention_width(const Checkpoint *checkpoint);

// Appends the configuration, and about 64 KiB for each file of weights. They change whenever a file does, whatever path
// it was opened by.
bool checkpoint_fingerprint(const Checkpoint *checkpoint, Buffer *out, Error *err);

// For whoever changes the weights' types.
void checkpoint_count_weights(Checkpoint *checkpoint);
