// Puts tensors on a device, and makes room there for state and activations.
#pragma once

#include "model/parts.h"

// After a failure every later call only counts, so that loading reads as a plain list. Measuring is loading that has
// failed from the start.
typedef struct {
    Device *device;
    const ModelLimits *limits;
    Error *err;
    bool failed;
    DeviceLimits needs;
    ModelSizes sizes;
    uint64_t host_bytes; // of what stays on the host, whatever the device
} Loader;

// `result`, which is NULL for a failure.
void *loader_checked(Loader *loader, void *result);

DeviceBuffer *loader_rows(Loader *loader, int rows, int width);
DeviceBuffer *loader_blocks(Loader *loader, BlockKind kind, size_t bytes, int spares);
Logs loader_logs(Loader *loader, int entry_floats);

// These give NULL for a tensor that is absent.
const DeviceMatrix *loader_matrix(Loader *loader, const Tensor *tensor);
const DeviceBuffer *loader_floats(Loader *loader, const Tensor *tensor);

// With `spare_slots` beyond those of the limits.
Layer loader_layer(Loader *loader, const Checkpoint *checkpoint, int index, int spare_slots);
Activations loader_activations(Loader *loader, const ModelConfig *config, int picks, int logits);

// Loads the checkpoint's drafter into `model->drafter`, after the rest of the model.
void loader_drafter(Loader *loader, Model *model, const Checkpoint *checkpoint);
void drafter_free(DraftModel *drafter);
