// Runs a graph's nodes on the devices of one stage, each of which has a slice of every layer, and perhaps its experts
// on the CPU.
#pragma once

#include "model/load/shard.h"

// What the CPU needs to run the routed experts of layers that are otherwise on a GPU. All stages share it.
typedef struct {
    int layers;                  // the model's first so many
    DeviceBuffer *rows, *scores; // [rows, width], [rows, experts]
    Outbox outbox;
    float *crossing; // room for either of those, on its way from a GPU
} HostExperts;

// One device of a stage.
typedef struct {
    Shard shard;
    Shard host;                        // the same slice, on the CPU; its loader is NULL if it has no experts there
    DeviceBuffer *partials[MAX_CARDS]; // a partial sum from each device of the stage
    DeviceBuffer *from_host;
    Outbox outboxes[2]; // one is filled while others may still be taking from the other
} Member;

// The last member is the lead, which has the embedding in the first stage and the head in the last.
typedef struct {
    Member *members;
    int count;
    int width; // of the residual
    HostExperts *host_experts;
    int exchanges; // so far
} DeviceGroup;

static inline Member *group_lead(const DeviceGroup *group) {
    return &group->members[group->count - 1];
}

// The slice that one of the placement's devices has along each axis. A count of 0 means that it cannot be divided.
void slice_axes(const Placement *placement, const Graph *graph, int index, Share shares[MAX_AXES]);

// Gives every member the lead's rows of a value.
void emit_broadcast(DeviceGroup *group, Program *program, ValueId value);

// On every member. Where each has a partial sum, all of them then add those up in one order.
void emit_node(DeviceGroup *group, Program *program, const GraphNode *node);
