// Rows on their way between devices. An outbox is pinned host memory, which needs nothing of the bus but
// plain copies, unless the cards have been made peers.
#include "device/gpu/ops.h"

void gpu_send(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox) {
    Queue *queue = ((Gpu *)device)->queue;
    queue_copy(queue, outbox->card ? COPY_WITHIN_GPU : COPY_FROM_GPU, outbox->memory, buffer, bytes);
    queue_signal(queue, outbox->sent);
}

void gpu_receive(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer) {
    Queue *queue = ((Gpu *)device)->queue;
    if (!outbox->sent) { // the CPU's, which is full already, and not pinned
        queue_upload(queue, buffer, outbox->memory, bytes);
        return;
    }
    queue_await(queue, outbox->sent);
    if (outbox->card)
        queue_copy_from_peer(queue, buffer, outbox->card, outbox->memory, bytes);
    else
        queue_copy(queue, COPY_TO_GPU, buffer, outbox->memory, bytes);
}
