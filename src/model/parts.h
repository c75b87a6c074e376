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
} Activations;

struct Model {
    ModelConfig config;
    Device *device;
    const DeviceMatrix *embedding, *head; // the same, when tied
    const DeviceBuffer *final_norm;
    Activations activations;
    int submitted_picks;
    Layer layers[MAX_LAYERS];
};
