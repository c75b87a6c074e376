// What a loaded model is made of. Shapes are as in checkpoint.h; D is the model's width.
#pragma once

#include "model/model.h"

typedef struct {
    const DeviceMatrix *query, *key, *value, *out;
    const DeviceBuffer *query_bias, *key_bias, *value_bias; // or NULL
    const DeviceBuffer *query_norm, *key_norm;              // or NULL
    DeviceBuffer *pages;
} AttentionLayer;

typedef struct {
    const DeviceMatrix *qkv, *gate, *alpha, *beta, *out;
    const DeviceBuffer *conv, *decay_rate, *dt_bias, *norm;
    DeviceBuffer *slots;
} GdnLayer;

typedef struct {
    const DeviceBuffer *norm;
    const DeviceMatrix *gate, *up, *down;
} FeedForward;

typedef struct {
    const DeviceBuffer *mixer_norm;
    union {
        AttentionLayer attention;
        GdnLayer gdn;
    };
    FeedForward ffn;
} Layer;

// One step's activations. Layers take turns with them.
typedef struct {
    DeviceBuffer *residual;     // [rows, D]
    DeviceBuffer *rotations;    // [rows, rotary_dim]
    DeviceBuffer *projected[4]; // a mixer's inputs: Q, K and V, or QKV, gate, α and β. The first is also the FFN's
    DeviceBuffer *mixed;        // a mixer's result, before its output projection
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

struct Model {
    ModelConfig config;
    Shard shards[MAX_SHARDS];
    int shard_count;
    const DeviceMatrix *embedding, *head; // the same, when tied and on one device
    const DeviceBuffer *final_norm;
    int submitted_picks;
    Error failure; // of a shard before the last, in the step that was submitted
    Layer layers[MAX_LAYERS];
};

static inline const Shard *last_shard(const Model *model) {
    return &model->shards[model->shard_count - 1];
}
