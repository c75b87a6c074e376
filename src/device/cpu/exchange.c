// The ops of a model that runs on several devices.
#include <string.h>

#include "device/cpu/ops.h"

bool cpu_new_outbox(Device *device, size_t bytes, Outbox *out, Error *err) {
    *out = (Outbox){.memory = device->new_buffer(device, bytes, NULL, err)};
    return out->memory;
}

void cpu_send(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox) {
    (void)device;
    memcpy(outbox->memory, buffer, bytes);
}

void cpu_receive(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer) {
    (void)device;
    memcpy(buffer, outbox->memory, bytes);
}

void cpu_add(Device *device, const AddOp *op) {
    const size_t count = (size_t)((Cpu *)device)->step->row_count * op->width;
    for (int input = 0; input < op->count; input++)
        for (size_t i = 0; i < count; i++)
            floats_of(op->output)[i] += floats_of(op->inputs[input])[i];
}
