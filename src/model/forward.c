// A step's way through the shards, and its results.
#include "model/drafters.h"

static void run_head(const Model *model, Selecting selecting) {
    Device *device = last_shard(model)->device;
    const Activations *a = &last_shard(model)->activations;
    device->matmul(device, &(MatmulOp){
                               .input = a->picked,
                               .picked = true,
                               .norm = model->final_norm,
                               .epsilon = model->config.norm_epsilon,
                               .products = {{model->head, a->logits, NULL}},
                           });
    if (selecting.count)
        device->select(device, &(SelectOp){a->logits, model->config.vocabulary, selecting.count, selecting.wanted,
                                           selecting.with_totals, a->selections});
    device->submit(device);
}

// Through the host.
static void hand_over(Model *model, const Shard *from, const Shard *to, int rows) {
    const DeviceBuffer *sources[] = {from->activations.residual, from->activations.taps};
    DeviceBuffer *destinations[] = {to->activations.residual, to->activations.taps};
    for (size_t i = 0; i < COUNT_OF(sources) && sources[i]; i++) {
        const size_t bytes = sizeof(float) * rows * model->config.width * (i ? model->drafter->dflash.tap_count : 1);
        const void *values = from->device->wait(from->device, sources[i], bytes, &model->failure);
        if (values)
            to->device->write(to->device, destinations[i], 0, values, bytes);
    }
}

void model_submit(Model *model, const Step *step, Selecting selecting) {
    model->failure.code = ERROR_NONE;
    model->submitted_picks = step->pick_count;
    for (const Shard *shard = model->shards; shard <= last_shard(model); shard++) {
        shard_begin(shard, step);
        if (shard == model->shards)
            shard->device->embed(shard->device, model->embedding, shard->activations.residual);
        else
            hand_over(model, shard - 1, shard, step->row_count);
        run_layers(model, shard);
    }
    run_head(model, selecting);
    if (model->drafter)
        drafter_follow(model, step);
}

static const void *collect(Model *model, const DeviceBuffer *result, size_t bytes_a_pick, Error *err) {
    Device *device = last_shard(model)->device;
    const void *values = device->wait(device, result, bytes_a_pick * model->submitted_picks, err);
    if (model->failure.code)
        *err = model->failure;
    return model->failure.code ? NULL : values;
}

const float *model_collect(Model *model, Error *err) {
    return collect(model, last_shard(model)->activations.logits, sizeof(float) * model->config.vocabulary, err);
}

const Selection *model_collect_best(Model *model, Error *err) {
    const Selection *selections = collect(model, last_shard(model)->activations.selections, sizeof(Selection), err);
    for (int pick = 0; selections && model->drafter && pick < model->submitted_picks; pick++)
        shortlist_note_best(&model->drafter->shortlist, &selections[pick]);
    return selections;
}

bool model_read_logits(Model *model, int pick, float *out, Error *err) {
    Device *device = last_shard(model)->device;
    const size_t bytes = sizeof *out * model->config.vocabulary;
    return device->read(device, last_shard(model)->activations.logits, pick * bytes, out, bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while logits were read from it");
}
