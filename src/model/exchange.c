// Within a stage, mixers and FFNs take turns with the two outboxes. A shard thus refills one only after it has received
// from every other shard something that was sent after they emptied it.
#include "model/exchange.h"

static size_t residual_bytes(const Model *model) {
    return sizeof(float) * model->submitted_rows * model->config.width;
}

// It takes the turn of an FFN before the first layer.
void share_embedding(const Model *model, Stage stage) {
    const Shard *lead = lead_of(stage);
    const Outbox *outbox = &lead->outboxes[AFTER_FFN];
    if (stage.count > 1)
        lead->device->send(lead->device, lead->activations.residual, residual_bytes(model), outbox);
    for (const Shard *shard = stage.shards; shard < lead; shard++)
        shard->device->receive(shard->device, outbox, residual_bytes(model), shard->activations.residual);
}

void all_reduce(const Model *model, Stage stage, Juncture juncture) {
    if (stage.count == 1)
        return;
    const size_t bytes = residual_bytes(model);
    for (int i = 0; i < stage.count; i++) {
        const Shard *shard = &stage.shards[i];
        shard->device->send(shard->device, shard->activations.partials[i], bytes, &shard->outboxes[juncture]);
    }
    for (const Shard *shard = stage.shards; shard <= lead_of(stage); shard++) {
        const Activations *a = &shard->activations;
        AddOp op = {.count = stage.count, .width = model->config.width, .output = a->residual};
        for (int i = 0; i < stage.count; i++) {
            if (&stage.shards[i] != shard)
                shard->device->receive(shard->device, &stage.shards[i].outboxes[juncture], bytes, a->partials[i]);
            op.inputs[i] = a->partials[i];
        }
        run_add(shard->device, &op);
    }
}

void hand_on(const Model *model, const Shard *shard) {
    const Activations *a = &shard->activations;
    const size_t bytes = residual_bytes(model);
    shard->device->send(shard->device, a->residual, bytes, &shard->outboxes[model->turn]);
    if (a->taps)
        shard->device->send(shard->device, a->taps, bytes * model->drafter->dflash.tap_count,
                            &shard->tap_outboxes[model->turn]);
}

void take_over(const Model *model, Stage stage) {
    const Shard *before = stage.shards - 1;
    const size_t bytes = residual_bytes(model);
    for (const Shard *shard = stage.shards; shard <= lead_of(stage); shard++) {
        const Activations *a = &shard->activations;
        shard->device->receive(shard->device, &before->outboxes[model->turn], bytes, a->residual);
        if (a->taps)
            shard->device->receive(shard->device, &before->tap_outboxes[model->turn],
                                   bytes * model->drafter->dflash.tap_count, a->taps);
    }
}
