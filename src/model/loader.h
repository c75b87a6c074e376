// Puts tensors on a device, and makes room there for state and activations.
#pragma once

#include "model/parts.h"

// After a failure every later call only counts, so that loading reads as a plain list. Measuring is loading that has
// failed from the start.
typedef struct Loader {
    Device *device;
    const ModelLimits *limits;
    Error *err;
    bool failed;
    DeviceLimits needs;
    ModelSizes sizes;
    ModelSizes host_sizes; // of what stays on the host, whatever the device
    struct Loader *host;   // for the shard's host_experts
} Loader;

void loader_out_of_memory(Loader *loader);

void *loader_host_memory(Loader *loader, size_t bytes); // to be released with free()
DeviceBuffer *loader_rows(Loader *loader, int rows, int width);
DeviceBuffer *loader_blocks(Loader *loader, BlockKind kind, size_t bytes, int spares);
Journals loader_logs(Loader *loader, int entry_floats);
Outbox loader_outbox(Loader *loader, int width); // for a step's rows

// These give NULL for a tensor that is absent.
const DeviceMatrix *loader_matrix(Loader *loader, const Tensor *tensor);
const DeviceBuffer *loader_floats(Loader *loader, const Tensor *tensor);

// With `spare_slots` beyond those of the limits.
void loader_layers(Loader *loader, const Checkpoint *checkpoint, Shard *shard, int spare_slots);
Activations loader_activations(Loader *loader, const ModelConfig *config, int output_rows, int logits);

// Loads the checkpoint's drafter into `model->drafter`, after the rest of the model.
void loader_drafter(Loader *loader, Model *model, const Checkpoint *checkpoint);
void drafter_free(DraftModel *drafter);
