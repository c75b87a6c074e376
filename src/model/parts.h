// What a loaded model is made of. Shapes are as in checkpoint.h; D is the model's width.
#pragma once

#include "model/portion.h"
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
    DeviceBuffer *states;
    Journals journals;
} GdnLayer;

typedef struct {
    const DeviceMatrix *gate, *up, *down;
} FfnMatrices;

typedef struct {
    const DeviceBuffer *norm;
    FfnMatrices dense; // in a mixture, the shared expert's, if there is one

    const DeviceMatrix *router, *shared_router; // NULL in a dense model
    FfnMatrices experts;
    const DeviceBuffer *host_norm; // set if `experts` is on the host, where this is too
} FeedForward;

// What the CPU needs to run the routed experts of layers that are otherwise on a GPU. All shards share it.
typedef struct {
    Device *device;
    int layers;                  // the model's first so many
    DeviceBuffer *rows, *scores; // [rows, D], [rows, experts]
    Outbox outbox;
    const int *row_count; // of the step under way
    float *crossing;      // room for either of those, on its way from a GPU
} HostExperts;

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

static inline void run_op(Device *device, Op op) {
    Error unused;
    if (device_prepare(device, &op, &unused))
        device_run(device, &op);
}

// clang-format off
#define DEFINE_RUN(field, KIND, Type) \
    static inline void run_##field(Device *device, const Type *op) { run_op(device, (Op){KIND, .field = *op}); }
DEFINE_RUN(matmul, OP_MATMUL, MatmulOp) DEFINE_RUN(attention, OP_ATTENTION, AttentionOp) DEFINE_RUN(gdn, OP_GDN, GdnOp)
DEFINE_RUN(experts, OP_EXPERTS, ExpertsOp) DEFINE_RUN(shift, OP_SHIFT, ShiftOp) DEFINE_RUN(add, OP_ADD, AddOp)
DEFINE_RUN(convolve, OP_CONVOLVE, ConvolveOp) DEFINE_RUN(top_k, OP_TOP_K, TopKOp) DEFINE_RUN(norm, OP_NORM, NormOp)
    // clang-format on

    // One step's activations. Layers take turns with them.
    typedef struct {
    DeviceBuffer *residual;            // [rows, D]
    DeviceBuffer *rotations;           // [rows, rotary_dim]
    DeviceBuffer *projected[4];        // a mixer's inputs: Q, K and V, or QKV, gate, α and β. An FFN uses them too
    DeviceBuffer *mixed;               // a mixer's result, before its output projection
    DeviceBuffer *partials[MAX_CARDS]; // [rows, D] for each shard of the stage, if it has several
    DeviceBuffer *from_host;           // [rows, D], if the shard has layers whose experts are there
    DeviceBuffer *taps;                // [rows, taps × D], for a DFlash drafter; or NULL
    DeviceBuffer *hidden;              // [rows, D] after the last norm, for embeddings; or NULL
    DeviceBuffer *output_rows_only;    // [output rows, D]
    DeviceBuffer *logits;              // [output rows, vocabulary]
    DeviceBuffer *top_logits;          // [output rows]
} Activations;

// One device's part of a model: a portion of each of a run of layers.
typedef struct {
    Device *device;
    int first_layer, end_layer;
    Portion portion;
    ModelConfig config;              // as narrow as that
    Layer *layers;                   // by their numbers in the model
    const HostExperts *host_experts; // NULL if none of its layers has any
    Activations activations;
    Outbox outboxes[2], tap_outboxes[2]; // one is filled while others may still be taking from the other
} Shard;

enum { MAX_SHARDS = 1 + MAX_CARDS };

// The shards that have the same layers. A step goes through the stages in order.
typedef struct {
    const Shard *shards;
    int count;
} Stage;

typedef struct DraftModel DraftModel;

struct Model {
    ModelConfig config;
    Shard shards[MAX_SHARDS];
    int shard_count;
    HostExperts host_experts;
    const DeviceMatrix *embedding, *head; // the same, when tied and on one device
    const DeviceBuffer *final_norm;
    int submitted_rows, submitted_outputs;
    bool keeps_hidden;   // of that step
    int turn;            // which outbox that step goes from stage to stage in
    bool running;        // it has not been waited for
    Error failure;       // of any device; it is for good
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
    TopLogits *candidates; // on the host, for each output row

    // MTP and DFlash.
    const DeviceMatrix *fuse;
    const DeviceBuffer *hidden_norm;
    DeviceBuffer *hidden; // [rows, D]

    // MTP.
    const DeviceBuffer *embedding_norm;
    DeviceBuffer *joined;      // [rows, 2 × D]
    DeviceBuffer *last_hidden; // [slots, D]: the target's, after each slot's last token
    Journals hidden_logs;

    // DFlash, and from `selector` on DFlash2.
    DflashConfig dflash;
    const DeviceMatrix *selector;
    DeviceBuffer *convolved, *convolution_weights, *selector_queries;
    float *host_queries; // [output rows, selector_rank]
    Codebook predecessors, successors;

    // A smaller model.
    Step *postponed, *spare_step;
    int first_spare_slot; // one for each log, beyond the target's
};

static inline const Shard *last_shard(const Model *model) {
    return &model->shards[model->shard_count - 1];
}

static inline Stage stage_of(const Model *model, const Shard *shard) {
    Stage stage = {shard, 0};
    while (stage.shards > model->shards && stage.shards[-1].first_layer == shard->first_layer)
        stage.shards--;
    while (stage.shards + stage.count <= last_shard(model) &&
           stage.shards[stage.count].first_layer == shard->first_layer)
        stage.count++;
    return stage;
}

// It keeps the taps, and has the embedding in the first stage and the head in the last.
static inline const Shard *lead_of(Stage stage) {
    return &stage.shards[stage.count - 1];
}

// Waits for a step that was left running. False if any device has failed.
bool model_settle(Model *model);
