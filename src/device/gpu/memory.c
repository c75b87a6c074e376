// The GPU's memory, and the way of weights into it: through a small pinned buffer, never from a mapping of the file.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "device/gpu/ops.h"
#include "device/gpu/pack.h"

typedef struct Allocation {
    struct Allocation *older;
    void *memory;
    bool pinned;
    DeviceMatrix matrix; // if it holds one
    void *event;         // if it is an outbox
} Allocation;

// Drivers give large allocations whole pages of 2 MiB.
size_t gpu_allocated_bytes(size_t bytes) {
    return ROUND_UP(bytes, (size_t)(bytes > 1 << 20 ? 2 << 20 : 4096));
}

static Allocation *allocate(Gpu *gpu, size_t bytes, bool pinned, Error *err) {
    Driver *driver = gpu->driver;
    Allocation *allocation = malloc(sizeof *allocation);
    void *memory = allocation || FAIL_MEMORY(err)
                       ? (pinned ? driver->allocate_pinned : driver->allocate)(driver, bytes, err)
                       : NULL;
    if (!memory) {
        free(allocation);
        return NULL;
    }
    *allocation = (Allocation){.older = gpu->allocations, .memory = memory, .pinned = pinned};
    return gpu->allocations = allocation;
}

void gpu_release_memory(Gpu *gpu) {
    for (Allocation *allocation; (allocation = gpu->allocations); free(allocation)) {
        gpu->allocations = allocation->older;
        gpu->driver->free_event(gpu->driver, allocation->event);
        (allocation->pinned ? gpu->driver->release_pinned : gpu->driver->release)(gpu->driver, allocation->memory);
    }
}

DeviceBuffer *gpu_new_buffer(Device *device, size_t bytes, const void *contents, Error *err) {
    Gpu *gpu = (Gpu *)device;
    const Allocation *allocation = allocate(gpu, bytes, false, err);
    if (allocation && contents)
        queue_upload(gpu->queue, allocation->memory, contents, bytes);
    return allocation ? allocation->memory : NULL;
}

bool gpu_new_outbox(Device *device, size_t bytes, Outbox *out, Error *err) {
    Driver *driver = ((Gpu *)device)->driver;
    Allocation *allocation = allocate((Gpu *)device, bytes, !driver->has_peers, err);
    if (!allocation)
        return false;
    allocation->event = driver->new_event(driver, err);
    *out = (Outbox){allocation->memory, allocation->event, driver->has_peers ? driver : NULL};
    return out->sent;
}

static size_t panel_bytes(const Tensor *tensor) {
    return (size_t)groups_of(tensor->columns) * group_bytes(scheme_of(layout_of(tensor->type)));
}

static int panel_count(const Tensor *tensor) {
    return ROUND_UP(DIVIDE_UP(tensor->rows, PANEL_OUTPUTS), PAIR_PANELS);
}

size_t gpu_matrix_bytes(Device *device, const Tensor *tensor) {
    (void)device;
    return gpu_allocated_bytes(panel_count(tensor) * panel_bytes(tensor));
}

typedef struct {
    const Tensor *tensor;
    int first_panel;
    uint8_t *staged;
    atomic_bool failed;
    Error *err; // the first failure's
} Packing;

static void pack_panel(void *context, int index, int thread) {
    (void)thread;
    Packing *job = context;
    const Tensor *tensor = job->tensor;
    const int first = (job->first_panel + index) * PANEL_OUTPUTS, count = MIN(PANEL_OUTPUTS, tensor->rows - first);
    const size_t row_bytes = weights_size(tensor->type, (size_t)tensor->columns);
    uint8_t *panel = memset(job->staged + index * panel_bytes(tensor), 0, panel_bytes(tensor));
    if (count <= 0)
        return;
    uint8_t *blocks = malloc(row_bytes * count);
    Error err;
    if (blocks ? tensor_read_rows(tensor, first, count, blocks, &err) : FAIL_MEMORY(&err)) {
        for (int row = 0; row < count; row++)
            gpu_pack_row(tensor->type, tensor->columns, blocks + row * row_bytes, row, panel);
    } else if (!atomic_exchange(&job->failed, true)) {
        *job->err = err;
    }
    free(blocks);
}

// One run of panels is copied while the next is packed.
DeviceMatrix *gpu_new_matrix(Device *device, const Tensor *tensor, Error *err) {
    Gpu *gpu = (Gpu *)device;
    const size_t each = panel_bytes(tensor);
    const int panels = panel_count(tensor), run = (int)MAX(1, MAX_STAGED_BYTES / 2 / each);
    Allocation *allocation = allocate(gpu, panels * each, false, err);
    if (!allocation)
        return NULL;
    Packing job = {.tensor = tensor, .err = err};
    for (; job.first_panel < panels && !job.failed; job.first_panel += run) {
        const int count = MIN(run, panels - job.first_panel);
        job.staged = queue_stage(gpu->queue, count * each);
        pool_run(gpu->pool, count, pack_panel, &job);
        queue_send(gpu->queue, (uint8_t *)allocation->memory + job.first_panel * each, job.staged, count * each);
    }
    allocation->matrix = (DeviceMatrix){tensor->type, tensor->rows, tensor->columns, allocation->memory};
    return job.failed ? NULL : &allocation->matrix;
}
