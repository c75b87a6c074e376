// The layers of every family. They differ in which parts they have, and the configuration says which.
#include "model/layers.h"

#include "model/exchange.h"

void shard_begin(const Shard *shard, const Step *step) {
    shard->device->begin(shard->device, step);
    if (shard->host_experts)
        shard->host_experts->device->begin(shard->host_experts->device, step);
    run_op(shard->device, (Op){OP_ROTATIONS, .rotations = {&shard->config.rope, shard->activations.rotations}});
}

static void attend(const Shard *shard, const AttentionLayer *weights, const DeviceBuffer *input,
                   const DeviceBuffer *norm, bool queries) {
    Device *device = shard->device;
    const Activations *a = &shard->activations;
    DeviceBuffer *query = queries ? a->projected[0] : NULL, *key = a->projected[1], *value = a->projected[2];
    const Product products[] = {{weights->query, query, weights->query_bias},
                                {weights->key, key, weights->key_bias},
                                {weights->value, value, weights->value_bias},
                                {0}},
                  *first = queries ? products : products + 1;

    run_matmul(device, &(MatmulOp){
                           .input = input,
                           .norm = norm,
                           .epsilon = shard->config.norm_epsilon,
                           .products = {first[0], first[1], first[2]},
                       });
    run_attention(device, &(AttentionOp){
                              .config = shard->config.attention,
                              .visibility = weights->visibility,
                              .query = query,
                              .key = key,
                              .value = value,
                              .query_norm = weights->query_norm,
                              .key_norm = weights->key_norm,
                              .epsilon = shard->config.norm_epsilon,
                              .rope = &shard->config.rope,
                              .rotations = a->rotations,
                              .pages = weights->pages,
                              .output = a->mixed,
                          });
}

static void project_out(const Shard *shard, const DeviceMatrix *weights, const DeviceBuffer *input, Route route) {
    run_matmul(shard->device, &(MatmulOp){
                                  .input = input,
                                  .output_rows_only = route.output_rows_only,
                                  .epilogue = route.epilogue,
                                  .products = {{weights, route.output, NULL}},
                              });
}

// W_out · attention(W_q · u, W_k · u, W_v · u), with u = norm(x).
void attention_mixer(const Shard *shard, const AttentionLayer *weights, Route route) {
    attend(shard, weights, route.input, route.norm, true);
    project_out(shard, weights->out, shard->activations.mixed, route);
}

void store_keys_and_values(const Shard *shard, const AttentionLayer *weights, const DeviceBuffer *input,
                           const DeviceBuffer *norm) {
    attend(shard, weights, input, norm, false);
}

// W_out · gdn(W_qkv · u, W_gate · u, W_α · u, W_β · u), with u = norm(x).
static void gdn_mixer(const Shard *shard, const GdnLayer *weights, Route route) {
    Device *device = shard->device;
    const Activations *a = &shard->activations;
    DeviceBuffer *qkv = a->projected[0], *gate = a->projected[1], *alpha = a->projected[2], *beta = a->projected[3];

    run_matmul(device, &(MatmulOp){
                           .input = route.input,
                           .norm = route.norm,
                           .epsilon = shard->config.norm_epsilon,
                           .products = {{weights->qkv, qkv, NULL},
                                        {weights->gate, gate, NULL},
                                        {weights->alpha, alpha, NULL},
                                        {weights->beta, beta, NULL}},
                       });
    run_gdn(device, &(GdnOp){
                        .config = shard->config.gdn,
                        .qkv = qkv,
                        .gate = gate,
                        .alpha = alpha,
                        .beta = beta,
                        .conv = weights->conv,
                        .decay_rate = weights->decay_rate,
                        .dt_bias = weights->dt_bias,
                        .norm = weights->norm,
                        .epsilon = shard->config.norm_epsilon,
                        .states = weights->states,
                        .journals = weights->journals,
                        .output = a->mixed,
                    });
    project_out(shard, weights->out, a->mixed, route);
}

// W_down · (silu(W_gate · u) × W_up · u), with u = norm(x).
static void dense_ffn(const Shard *shard, const FfnMatrices *weights, Route route) {
    DeviceBuffer *hidden = shard->activations.projected[0];
    run_matmul(shard->device, &(MatmulOp){
                                  .input = route.input,
                                  .output_rows_only = route.output_rows_only,
                                  .norm = route.norm,
                                  .epsilon = shard->config.norm_epsilon,
                                  .epilogue = EPILOGUE_GATED,
                                  .activation = ACTIVATION_SILU,
                                  .products = {{weights->gate, hidden, NULL}, {weights->up, NULL, NULL}},
                              });
    project_out(shard, weights->down, hidden, route);
}

void feed_forward(const Shard *shard, const FeedForward *weights, Route route) {
    if (weights->router)
        mixture_of_experts(shard, weights, route);
    else
        dense_ffn(shard, &weights->dense, route);
}

void place_rows(const Shard *shard, const DeviceBuffer *input, const DeviceBuffer *norm, DeviceBuffer *output, int part,
                int parts) {
    const int width = shard->config.width;
    run_norm(shard->device, &(NormOp){input, false, width, norm, .epsilon = shard->config.norm_epsilon,
                                      .output = output, parts * width, part * width});
}

// A lone shard adds to the residual as it goes. Several each make a partial sum, which all_reduce then adds.
static Route route_in(Stage stage, const Shard *shard, const DeviceBuffer *norm) {
    const Activations *a = &shard->activations;
    return stage.count == 1 ? onto_residual(a->residual, norm)
                            : (Route){a->residual, norm, a->partials[shard - stage.shards], .epilogue = EPILOGUE_STORE};
}

static void run_mixer(const Model *model, Stage stage, int index) {
    for (const Shard *shard = stage.shards; shard <= lead_of(stage); shard++) {
        const Layer *layer = &shard->layers[index];
        if (model->config.mixers[index] == MIXER_GDN)
            gdn_mixer(shard, &layer->gdn, route_in(stage, shard, layer->mixer_norm));
        else
            attention_mixer(shard, &layer->attention, route_in(stage, shard, layer->mixer_norm));
    }
    all_reduce(model, stage, AFTER_MIXER);
}

static void run_feed_forward(const Model *model, Stage stage, int index) {
    for (const Shard *shard = stage.shards; shard <= lead_of(stage); shard++)
        feed_forward(shard, &shard->layers[index].ffn, route_in(stage, shard, shard->layers[index].ffn.norm));
    all_reduce(model, stage, AFTER_FFN);
}

// Nothing after the last mixer reaches a later row, so on a lone shard only the output rows go on, unless an embedding
// or an MTP head needs other rows. The host's experts are given whole steps.
static void run_last_feed_forward(const Model *model, Stage stage, int index) {
    const Shard *lead = lead_of(stage);
    const Activations *a = &lead->activations;
    const FeedForward *weights = &lead->layers[index].ffn;
    const bool all_rows = stage.count > 1 || model->keeps_hidden || weights->host_norm ||
                          (model->drafter && model->drafter->kind == CHECKPOINT_MTP);
    if (all_rows)
        run_feed_forward(model, stage, index);
    run_op(lead->device, (Op){OP_GATHER, .gather = {a->residual, model->config.width, a->output_rows_only}});
    if (!all_rows)
        feed_forward(
            lead, weights,
            (Route){a->output_rows_only, weights->norm, a->output_rows_only, EPILOGUE_ADD, .output_rows_only = true});
}

static void keep_taps(const Model *model, const Shard *shard, int layer) {
    const Activations *a = &shard->activations;
    for (int tap = 0; a->taps && tap < model->drafter->dflash.tap_count; tap++)
        if (model->drafter->dflash.taps[tap] == layer)
            place_rows(shard, a->residual, NULL, a->taps, tap, model->drafter->dflash.tap_count);
}

void run_layers(const Model *model, const Shard *shard) {
    const Stage stage = stage_of(model, shard);
    for (int i = shard->first_layer; i < shard->end_layer; i++) {
        run_mixer(model, stage, i);
        if (i == model->config.layers - 1)
            run_last_feed_forward(model, stage, i);
        else
            run_feed_forward(model, stage, i);
        keep_taps(model, lead_of(stage), i);
    }
}
