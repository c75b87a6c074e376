// Puts one graph's weights, state and buffers on one device, each when it is first asked for. Matrices thus lie in the
// order that they run, and a step reads memory from one end to the other.
#pragma once

#include "model/loaded.h"

// What a model takes of one device, with its drafter.
typedef struct {
    Device *device;
    ModelSizes sizes;
    DeviceLimits needs;
    bool is_used;
} Account;

// After a failure every later call does nothing, so that loading reads as a plain list.
typedef struct {
    Model *model;
    const ModelLimits *limits;
    Turns *turns;
    bool measures;                   // it only counts: buffers are placeholders, and matrices have only their shapes
    Account accounts[1 + MAX_CARDS]; // the host's, which has the front device, and then each card's
    Arena scratch;                   // freed when loading ends
    bool failed;
    Error *err;
} Loader;

typedef struct Shard {
    Loader *loader;
    Account *account;
    const Graph *graph;
    Share shares[MAX_AXES]; // zeroed where it has all
    struct Shard *target;   // for a drafter: its target's shard on the same device
    int spare_states;       // beyond those of the limits

    const void **weights;  // by WeightId
    DeviceBuffer **states; // by StateId
    Journals *journals;    // by StateId
    DeviceBuffer *buffers[MAX_BUFFERS], *rotations[MAX_ROPES];
    const RopeTable *ropes[MAX_ROPES];
    DeviceBuffer *sources[SOURCE_LAST_OUTPUT + 1]; // of a drafter's outside values
} Shard;

// Zeroed, and counted as the host's. It lives as long as the model; NULL when measuring.
void *loader_host_memory(Loader *loader, size_t bytes);
// Zeroed. It lives until loading ends.
void *loader_scratch(Loader *loader, size_t bytes);

// Set the shard's first fields, and then call this.
void shard_open(Shard *shard);

// [rows, width] floats.
DeviceBuffer *shard_rows(Shard *shard, int rows, int width);
// For a step's rows.
Outbox shard_outbox(Shard *shard, int width);

DeviceBuffer *shard_value(Shard *shard, ValueId id);
// A DeviceMatrix or a DeviceBuffer, by the weight's use; NULL for no weight.
const void *shard_weight(Shard *shard, WeightId id);
HostTable shard_host_table(Shard *shard, const Weight *weight);

// The node's op with all of its operands. Its routed experts are left out unless `with_experts`.
Op shard_op(Shard *shard, const GraphNode *node, bool with_experts);

// These append to a program. An op also widens what its device needs.
void emit(Shard *shard, Program *program, Action action, Move move);
void emit_op(Shard *shard, Program *program, Op op);

// Names the step on the shard's device, and works out its rotations.
void emit_begin(Shard *shard, Program *program);
