// The forward pass of every family. They differ in which parts a layer has, and the configuration says which.
#include "model/parts.h"

// x += W_out · attention(W_q · u, W_k · u, W_v · u), with u = norm(x).
static void attention_mixer(const Model *model, const Layer *layer) {
    Device *device = model->device;
    const AttentionLayer *weights = &layer->attention;
    const Activations *a = &model->activations;
    DeviceBuffer *query = a->projected[0], *key = a->projected[1], *value = a->projected[2];

    device->matmul(device, &(MatmulOp){
                               .input = a->residual,
                               .norm = layer->mixer_norm,
                               .epsilon = model->config.norm_epsilon,
                               .products = {{weights->query, query, weights->query_bias},
                                            {weights->key, key, weights->key_bias},
                                            {weights->value, value, weights->value_bias}},
                           });
    device->attention(device, &(AttentionOp){
                                  .config = &model->config.attention,
                                  .query = query,
                                  .key = key,
                                  .value = value,
                                  .query_norm = weights->query_norm,
                                  .key_norm = weights->key_norm,
                                  .epsilon = model->config.norm_epsilon,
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
static void gdn_mixer(const Model *model, const Layer *layer) {
    Device *device = model->device;
    const GdnLayer *weights = &layer->gdn;
    const Activations *a = &model->activations;
    DeviceBuffer *qkv = a->projected[0], *gate = a->projected[1], *alpha = a->projected[2], *beta = a->projected[3];

    device->matmul(device, &(MatmulOp){
                               .input = a->residual,
                               .norm = layer->mixer_norm,
                               .epsilon = model->config.norm_epsilon,
                               .products = {{weights->qkv, qkv, NULL},
                                            {weights->gate, gate, NULL},
                                            {weights->alpha, alpha, NULL},
                                            {weights->beta, beta, NULL}},
                           });
    device->gdn(device, &(GdnOp){
                            .config = &model->config.gdn,
                            .qkv = qkv,
                            .gate = gate,
                            .alpha = alpha,
                            .beta = beta,
                            .conv = weights->conv,
                            .decay_rate = weights->decay_rate,
                            .dt_bias = weights->dt_bias,
                            .norm = weights->norm,
                            .epsilon = model->config.norm_epsilon,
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
static void feed_forward(const Model *model, const FeedForward *weights, DeviceBuffer *x, bool picked) {
    Device *device = model->device;
    DeviceBuffer *hidden = model->activations.projected[0];

    device->matmul(device, &(MatmulOp){
                               .input = x,
                               .picked = picked,
                               .norm = weights->norm,
                               .epsilon = model->config.norm_epsilon,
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

void model_submit(Model *model, const Step *step) {
    Device *device = model->device;
    const ModelConfig *config = &model->config;
    const Activations *a = &model->activations;

    device->begin(device, step);
    device->embed(device, model->embedding, a->residual);
    device->rotations(device, &config->attention, a->rotations);
    for (int i = 0; i < config->layers; i++) {
        if (config->mixers[i] == MIXER_GDN)
            gdn_mixer(model, &model->layers[i]);
        else
            attention_mixer(model, &model->layers[i]);
        // Nothing after the last mixer reaches a later row, so only the picks go on.
        const bool last = i == config->layers - 1;
        if (last)
            device->gather_picks(device, a->residual, config->width, a->picked);
        feed_forward(model, &model->layers[i].ffn, last ? a->picked : a->residual, last);
    }
    device->matmul(device, &(MatmulOp){
                               .input = a->picked,
                               .picked = true,
                               .norm = model->final_norm,
                               .epsilon = config->norm_epsilon,
                               .products = {{model->head, a->logits, NULL}},
                           });
    model->submitted_picks = step->pick_count;
}

const float *model_collect(Model *model, Error *err) {
    const size_t count = (size_t)model->submitted_picks * model->config.vocabulary * sizeof(float);
    return model->device->wait(model->device, model->activations.logits, count, err);
}
