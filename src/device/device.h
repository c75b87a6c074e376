// What a model asks of a device: memory that it never looks into, and the ops of ops.h over the rows of a step.
// Ops may run later, in order; they never allocate, and only `wait` can fail.
//
// A device is one model's arena. It is opened, reserves its scratch, gets its weights, and prepares the model's ops;
// closing it frees all of its memory. Devices that share a thread pool or a GPU's driver take turns.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "device/ops.h"
#include "format/tensor.h"

// Where a device leaves rows for others. Only devices look inside.
typedef struct {
    void *memory;
    void *sent; // a GPU's event
    void *card; // the GPU whose memory it is; NULL for the host's
} Outbox;

// A device's ceilings, as measured.
typedef struct {
    double bytes_per_second;         // of reading memory
    double multiply_adds_per_second; // of int8
} DeviceRates;

typedef struct Device Device;

// How one device does one kind of op.
typedef struct {
    void (*run)(Device *device, const Op *op);
    // Sets the op's variant, or refuses what the device cannot do. NULL if there is one variant, which does everything.
    bool (*prepare)(Device *device, Op *op, Error *err);
} OpImpl;

struct Device {
    const OpImpl *ops;   // [OP_KINDS]
    DeviceLimits limits; // that were reserved
    // A bit for each OpKind that is to be prepared in its plain, slow variant, for comparison. OP_GDN has one.
    uint32_t plain_ops;
    bool folds_weights;      // a GPU's matmuls then take weights as quant/fold.h describes
    struct Profile *profile; // or NULL

    // Memory lives until the device closes. `contents` is NULL for a buffer that starts undefined.
    DeviceBuffer *(*new_buffer)(Device *device, size_t bytes, const void *contents, Error *err);
    DeviceMatrix *(*new_matrix)(Device *device, const Tensor *tensor, Error *err);
    bool (*new_outbox)(Device *device, size_t bytes, Outbox *out, Error *err);
    // Allocates the scratch that all ops share. It is called once, before any op is prepared.
    bool (*reserve)(Device *device, const DeviceLimits *limits, Error *err);
    void (*close)(Device *device);

    // What new_matrix and reserve would take. They change nothing.
    size_t (*matrix_bytes)(Device *device, const Tensor *tensor);
    size_t (*scratch_bytes)(Device *device, const DeviceLimits *limits);

    // Between steps. Offsets are in bytes, and the host's memory is done with when the call returns. Reading fails
    // only if the device has, and the next `wait` then says why.
    void (*copy)(Device *device, DeviceBuffer *buffer, size_t from, size_t to, size_t bytes);
    bool (*read)(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes);
    // Reads a buffer's first bytes, up to 16 MiB, after the ops so far. They are in `out` once the next `wait` has
    // succeeded, which saves waiting twice. Only one such read may be outstanding.
    void (*read_at_wait)(Device *device, const DeviceBuffer *buffer, void *out, size_t bytes);
    void (*write)(Device *device, DeviceBuffer *buffer, size_t offset, const void *in, size_t bytes);

    // Names the step that later ops work on. The step must not change until they are submitted.
    void (*begin)(Device *device, const Step *step);
    // Receiving takes what was last sent, once it is there, and the host waits for neither. Nothing more may be sent
    // until every receiver has run. A GPU receives from the CPU and from its own vendor's, and the CPU from no GPU.
    void (*send)(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox);
    void (*receive)(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer);
    // Sets the ops going. A device that is given the same ones again may replay them at less cost.
    void (*submit)(Device *device);
    // Finishes the ops and gives the first `bytes` of a buffer, valid until the next call. With 0 bytes, `result` may
    // be NULL.
    const void *(*wait)(Device *device, const DeviceBuffer *result, size_t bytes, Error *err);

    // Measuring takes about a second, and a few hundred MiB for that long.
    bool (*measure)(Device *device, DeviceRates *rates, Error *err);
};

// Chooses the op's kernels. It refuses an op whose shapes disagree, that needs more than the device has reserved, or
// that the device cannot do. It reads no buffer and no weights.
bool device_prepare(Device *device, Op *op, Error *err);

// Queues an op that this device has prepared. The op itself is done with when the call returns.
static inline void device_run(Device *device, const Op *op) {
    device->ops[op->kind].run(device, op);
}

static inline bool device_wants_plain(const Device *device, OpKind kind) {
    return device->plain_ops >> kind & 1;
}
