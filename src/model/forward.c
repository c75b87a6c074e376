// A step's way through the stages, and its results. A step that nobody needs results from is not waited for, so that
// the first stage can start on the next, and a long prompt keeps two stages busy.
#include "model/drafters.h"
#include "model/exchange.h"

static void run_head(const Model *model, TopKRequest request) {
    Device *device = last_shard(model)->device;
    const Activations *a = &last_shard(model)->activations;
    if (request.hidden)
        place_rows(last_shard(model), a->residual, model->final_norm, a->hidden, 0, 1);
    run_matmul(device, &(MatmulOp){
                           .input = a->output_rows_only,
                           .output_rows_only = true,
                           .norm = model->final_norm,
                           .epsilon = model->config.norm_epsilon,
                           .products = {{model->head, a->logits, NULL}},
                       });
    if (request.count)
        run_top_k(device, &(TopKOp){a->logits, model->config.vocabulary, request.count, request.wanted,
                                    request.with_totals, a->top_logits});
    device->submit(device);
}

// After a failure nothing is waited for, since it may itself be waiting for the device that failed.
static bool wait_for(Model *model, const Shard *shards, int count) {
    for (int i = 0; i < count && !model->failure.code; i++)
        shards[i].device->wait(shards[i].device, NULL, 0, &model->failure);
    return !model->failure.code;
}

bool model_settle(Model *model) {
    const bool was_running = model->running;
    model->running = false;
    return wait_for(model, model->shards, was_running ? model->shard_count : 0);
}

static void run_stage(const Model *model, Stage stage, const Step *step) {
    const Shard *lead = lead_of(stage);
    for (const Shard *shard = stage.shards; shard <= lead; shard++)
        shard_begin(shard, step);
    if (stage.shards == model->shards) {
        run_op(lead->device, (Op){OP_EMBED, .embed = {model->embedding, .output = lead->activations.residual}});
        share_embedding(model, stage);
    } else {
        take_over(model, stage);
    }
    run_layers(model, stage.shards);
    if (lead != last_shard(model))
        hand_on(model, lead);
}

void model_submit(Model *model, const Step *step, TopKRequest request) {
    model->submitted_rows = step->row_count;
    model->submitted_outputs = step->output_count;
    model->keeps_hidden = request.hidden;
    model->turn ^= 1;
    for (const Shard *shard = model->shards; shard <= last_shard(model);) {
        const Stage stage = stage_of(model, shard);
        // No stage gets two steps ahead, where it would refill an outbox too soon.
        if (!wait_for(model, stage.shards, model->running ? stage.count : 0))
            return;
        run_stage(model, stage, step);
        shard += stage.count;
    }
    run_head(model, request);
    if (model->drafter)
        drafter_follow(model, step);
}

static const void *collect(Model *model, const DeviceBuffer *result, size_t bytes_a_pick, Error *err) {
    Device *device = last_shard(model)->device;
    const void *values = model; // none of which are read
    model->running = !model->submitted_outputs && !model->keeps_hidden && last_shard(model)->first_layer > 0;
    if (!model->running && wait_for(model, model->shards, model->shard_count - 1))
        values = device->wait(device, result, bytes_a_pick * model->submitted_outputs, &model->failure);
    if (model->failure.code)
        *err = model->failure;
    return model->failure.code ? NULL : values;
}

const float *model_collect(Model *model, Error *err) {
    return collect(model, last_shard(model)->activations.logits, sizeof(float) * model->config.vocabulary, err);
}

const TopLogits *model_collect_best(Model *model, Error *err) {
    const TopLogits *top_logits = collect(model, last_shard(model)->activations.top_logits, sizeof(TopLogits), err);
    for (int output_row = 0; top_logits && model->drafter && output_row < model->submitted_outputs; output_row++)
        shortlist_note_best(&model->drafter->shortlist, &top_logits[output_row]);
    return top_logits;
}

bool model_read_logits(Model *model, int output_row, float *out, Error *err) {
    Device *device = last_shard(model)->device;
    const size_t bytes = sizeof *out * model->config.vocabulary;
    return device->read(device, last_shard(model)->activations.logits, output_row * bytes, out, bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while logits were read from it");
}

bool model_read_hidden(Model *model, int first_row, int count, float *out, Error *err) {
    Device *device = last_shard(model)->device;
    const size_t bytes = sizeof *out * model->config.width;
    return device->read(device, last_shard(model)->activations.hidden, first_row * bytes, out, count * bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while hidden states were read from it");
}
