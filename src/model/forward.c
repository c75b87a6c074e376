// The forward pass of every family. They differ in which parts a layer has, and the configuration says which.
#include "model/parts.h"

// x += W_out · attention(W_q · u, W_k · u, W_v · u), with u = norm(x).
static void attention_mixer(const Shard *shard, const Layer *layer) {
    Device *device = shard->device;
    const AttentionLayer *weights = &layer->attention;
    const Activations *a = &shard->activations;
    DeviceBuffer *query = a->projected[0], *key = a->projected[1], *value = a->projected[2];

    device->matmul(device, &(MatmulOp){
                               .input = a->residual,
                               .norm = layer->mixer_norm,
                               .epsilon = shard->config->norm_epsilon,
                               .products = {{weights->query, query, weights->query_bias},
                                            {weights->key, key, weights->key_bias},
                                            {weights->value, value, weights->value_bias}},
                           });
    device->attention(device, &(AttentionOp){
                                  .config = &shard->config->attention,
                                  .query = query,
                                  .key = key,
                                  .value = value,
                                  .query_norm = weights->query_norm,
                                  .key_norm = weights->key_norm,
                                  .epsilon = shard->config->norm_epsilon,
                                  .rotations = a->rotations,
                                  .pages = weights->pages,
                                  .output = a->mixed,
                              });
    device->matmul(device, &(MatmulOp){
                               .input = a->mixed,
                               .epilogue = EPILOGUE_ADD,
                               .products = {{weights->out, a->residual, NULL}},
                           });
}

// x += W_out · gdn(W_qkv · u, W_gate · u, W_α · u, W_β · u), with u = norm(x).
static void gdn_mixer(const Shard *shard, const Layer *layer) {
    Device *device = shard->device;
    const GdnLayer *weights = &layer->gdn;
    const Activations *a = &shard->activations;
    DeviceBuffer *qkv = a->projected[0], *gate = a->projected[1], *alpha = a->projected[2], *beta = a->projected[3];

    device->matmul(device, &(MatmulOp){
                               .input = a->residual,
                               .norm = layer->mixer_norm,
                               .epsilon = shard->config->norm_epsilon,
                               .products = {{weights->qkv, qkv, NULL},
                                            {weights->gate, gate, NULL},
                                            {weights->alpha, alpha, NULL},
                                            {weights->beta, beta, NULL}},
                           });
    device->gdn(device, &(GdnOp){
                            .config = &shard->config->gdn,
                            .qkv = qkv,
                            .gate = gate,
                            .alpha = alpha,
                            .beta = beta,
                            .conv = weights->conv,
                            .decay_rate = weights->decay_rate,
                            .dt_bias = weights->dt_bias,
                            .norm = weights->norm,
                            .epsilon = shard->config->norm_epsilon,
                            .slots = weights->slots,
                            .output = a->mixed,
                        });
    device->matmul(device, &(MatmulOp){
                               .input = a->mixed,
                               .epilogue = EPILOGUE_ADD,
                               .products = {{weights->out, a->residual, NULL}},
                           });
}

// x += W_down · (silu(W_gate · u) × W_up · u), with u = norm(x).
static void feed_forward(const Shard *shard, const FeedForward *weights, DeviceBuffer *x, bool picked) {
    Device *device = shard->device;
    DeviceBuffer *hidden = shard->activations.projected[0];

    device->matmul(device, &(MatmulOp){
                               .input = x,
                               .picked = picked,
                               .norm = weights->norm,
                               .epsilon = shard->config->norm_epsilon,
                               .epilogue = EPILOGUE_SWIGLU,
                               .products = {{weights->gate, hidden, NULL}, {weights->up, NULL, NULL}},
                           });
    device->matmul(device, &(MatmulOp){
                               .input = hidden,
                               .picked = picked,
                               .epilogue = EPILOGUE_ADD,
                               .products = {{weights->down, x, NULL}},
                           });
}

static void run_layers(const Model *model, const Shard *shard) {
    const Activations *a = &shard->activations;
    for (int i = shard->first_layer; i < shard->end_layer; i++) {
        if (model->config.mixers[i] == MIXER_GDN)
            gdn_mixer(shard, &model->layers[i]);
        else
            attention_mixer(shard, &model->layers[i]);
        // Nothing after the last mixer reaches a later row, so only the picks go on.
        const bool last = i == model->config.layers - 1;
        if (last)
            shard->device->gather_picks(shard->device, a->residual, model->config.width, a->picked);
        feed_forward(shard, &model->layers[i].ffn, last ? a->picked : a->residual, last);
    }
}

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
    const size_t bytes = sizeof(float) * rows * model->config.width;
    const void *residual = from->device->wait(from->device, from->activations.residual, bytes, &model->failure);
    if (residual)
        to->device->write(to->device, to->activations.residual, 0, residual, bytes);
}

void model_submit(Model *model, const Step *step, Selecting selecting) {
    model->failure.code = ERROR_NONE;
    model->submitted_picks = step->pick_count;
    for (const Shard *shard = model->shards; shard <= last_shard(model); shard++) {
        Device *device = shard->device;
        device->begin(device, step);
        device->rotations(device, &model->config.attention, shard->activations.rotations);
        if (shard == model->shards)
            device->embed(device, model->embedding, shard->activations.residual);
        else
            hand_over(model, shard - 1, shard, step->row_count);
        run_layers(model, shard);
    }
    run_head(model, selecting);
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
    return collect(model, last_shard(model)->activations.selections, sizeof(Selection), err);
}

bool model_read_logits(Model *model, int pick, float *out, Error *err) {
    Device *device = last_shard(model)->device;
    const size_t bytes = sizeof *out * model->config.vocabulary;
    return device->read(device, last_shard(model)->activations.logits, pick * bytes, out, bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while logits were read from it");
}
