// What a loaded model is made of. Shapes are as in checkpoint.h; D is the model's width.
#pragma once

#include "model/model.h"
#include "model/shortlist.h"

typedef struct {
    const DeviceMatrix *query, *key, *value, *out;
    const DeviceBuffer *query_bias, *key_bias, *value_bias; // or NULL
    const DeviceBuffer *query_norm, *key_norm;              // or NULL
    Visibility visibility;
    DeviceBuffer *pages;
} AttentionLayer;

typedef struct {
    const DeviceMatrix *qkv, *gate, *alpha, *beta, *out;
    const DeviceBuffer *conv, *decay_rate, *dt_bias, *norm;
    DeviceBuffer *slots;
    Logs logs;
} GdnLayer;

typedef struct {
    const DeviceBuffer *norm;
    const DeviceMatrix *gate, *up, *down;
} FeedForward;

// DFlash2's, around a mixer or an FFN.
typedef struct {
    const DeviceBuffer *base;
    const DeviceMatrix *projection;
} Convolution;

typedef struct {
    const DeviceBuffer *mixer_norm;
    union {
        AttentionLayer attention;
        GdnLayer gdn;
    };
    FeedForward ffn;
    Convolution mixer_convolution, ffn_convolution;
} Layer;

// One step's activations. Layers take turns with them.
typedef struct {
    DeviceBuffer *residual;     // [rows, D]
    DeviceBuffer *rotations;    // [rows, rotary_dim]
    DeviceBuffer *projected[4]; // a mixer's inputs: Q, K and V, or QKV, gate, α and β. The first is also the FFN's
    DeviceBuffer *mixed;        // a mixer's result, before its output projection
    DeviceBuffer *taps;         // [rows, taps × D], for a DFlash drafter; or NULL
    DeviceBuffer *picked;       // [picks, D]
    DeviceBuffer *logits;       // [picks, vocabulary]
    DeviceBuffer *selections;   // [picks]
} Activations;

// A device's run of layers. The first shard has the embedding, and the last has the head.
typedef struct {
    const ModelConfig *config;
    Device *device;
    int first_layer, end_layer;
    Activations activations;
} Shard;

enum { MAX_SHARDS = 2 };

typedef struct DraftModel DraftModel;

struct Model {
    ModelConfig config;
    Shard shards[MAX_SHARDS];
    int shard_count;
    const DeviceMatrix *embedding, *head; // the same, when tied and on one device
    const DeviceBuffer *final_norm;
    int submitted_picks;
    Error failure; // of a shard before the last, in the step that was submitted
    Layer layers[MAX_LAYERS];
    DraftModel *drafter; // or NULL
};

// One of DFlash2's tables of a vector for each token. Few are needed in a round, so it stays on the host, as stored.
typedef struct {
    WeightType type;
    uint8_t *rows;
} Codebook;

// It runs on its target's last device.
struct DraftModel {
    CheckpointKind kind;
    Model body;
    Shortlist shortlist;
    DeviceBuffer *shortlist_runs;
    Selection *candidates; // on the host, for each pick

    // MTP and DFlash.
    const DeviceMatrix *fuse;
    const DeviceBuffer *hidden_norm;
    DeviceBuffer *hidden; // [rows, D]

    // MTP.
    const DeviceBuffer *embedding_norm;
    DeviceBuffer *joined;      // [rows, 2 × D]
    DeviceBuffer *last_hidden; // [slots, D]: the target's, after each slot's last token
    Logs hidden_logs;

    // DFlash, and from `selector` on DFlash2.
    DflashConfig dflash;
    const DeviceMatrix *selector;
    DeviceBuffer *convolved, *convolution_weights, *selector_queries;
    float *host_queries; // [picks, selector_rank]
    Codebook predecessors, successors;

    // A smaller model.
    Step *postponed, *spare_step;
    int first_spare_slot; // one for each log, beyond the target's
};

static inline const Shard *last_shard(const Model *model) {
    return &model->shards[model->shard_count - 1];
}
