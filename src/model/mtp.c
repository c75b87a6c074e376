// Qwen3.5's MTP head. Row t pairs token t with the target's hidden state h after token t - 1, taken after the last
// norm, and predicts token t + 1. No row thus depends on a later token, and pages are shared as the target's are.
#include "model/drafters.h"

// x = W_fuse · (norm(embedding) ‖ norm(h)).
static void fuse(const DraftModel *drafter, const DeviceBuffer *hidden) {
    const Shard *shard = drafter->body.shards;
    Device *device = shard->device;
    DeviceBuffer *x = shard->activations.residual;
    place_rows(shard, hidden, drafter->hidden_norm, drafter->joined, 1, 2);
    run_op(device, (Op){OP_EMBED, .embed = {drafter->body.embedding, .output = x}});
    place_rows(shard, x, drafter->embedding_norm, drafter->joined, 0, 2);
    run_matmul(device, &(MatmulOp){drafter->joined, .products = {{drafter->fuse, x, NULL}}});
}

// Each row's h, from the step's own hidden states if it has any, and for a span's first from its slot or log.
static const DeviceBuffer *hidden_before(const DraftModel *drafter, const DeviceBuffer *hidden) {
    const Shard *shard = drafter->body.shards;
    run_shift(shard->device, &(ShiftOp){hidden, shard->config.width, drafter->last_hidden, drafter->hidden_logs,
                                        shard->activations.residual});
    return shard->activations.residual;
}

void mtp_follow(const Model *target, const Step *step) {
    const DraftModel *drafter = target->drafter;
    const Shard *shard = drafter->body.shards;
    const Layer *layer = shard->layers;
    shard_begin(shard, step);
    place_rows(last_shard(target), last_shard(target)->activations.residual, target->final_norm, drafter->hidden, 0, 1);
    fuse(drafter, hidden_before(drafter, drafter->hidden));
    store_keys_and_values(shard, &layer->attention, shard->activations.residual, layer->mixer_norm);
}

// After the first pass, the head's own normed output stands in for the target's.
void mtp_draft(const DraftModel *drafter, const Step *step, int pass) {
    const Shard *shard = drafter->body.shards;
    shard_begin(shard, step);
    if (pass > 0)
        place_rows(shard, shard->activations.output_rows_only, drafter->body.final_norm, drafter->hidden, 0, 1);
    fuse(drafter, pass > 0 ? drafter->hidden : hidden_before(drafter, NULL));
    run_layers(&drafter->body, shard);
}
