// DFlash: a few Qwen3 layers that fill in a block of masks at once, attending to keys and values made from the target's
// residual. DFlash2 adds a convolution around each mixer and FFN, and a selector that ties each draft to the last.
#include <math.h>

#include "model/draft.h"
#include "model/drafters.h"

// Every layer stores K and V of c = norm(W_fuse · taps).
void dflash_follow(const Model *target, const Step *step) {
    const DraftModel *drafter = target->drafter;
    const Shard *shard = drafter->body.shards;
    shard_begin(shard, step);
    run_matmul(shard->device,
               &(MatmulOp){last_shard(target)->activations.taps, .products = {{drafter->fuse, drafter->hidden, NULL}}});
    for (int i = 0; i < shard->end_layer; i++)
        store_keys_and_values(shard, &shard->layers[i].attention, drafter->hidden, drafter->hidden_norm);
}

static void convolve(const DraftModel *drafter, const Convolution *weights, int side, DeviceBuffer *output) {
    const Shard *shard = drafter->body.shards;
    run_convolve(shard->device, &(ConvolveOp){
                                    .input = drafter->hidden,
                                    .base = weights->base,
                                    .weights = drafter->convolution_weights,
                                    .width = shard->config.width,
                                    .taps = drafter->dflash.conv_taps,
                                    .group = drafter->dflash.conv_group,
                                    .side = side,
                                    .adds = side == 1,
                                    .output = output,
                                });
}

// These two make x += conv₁(f(conv₀(u))) of a mixer or an FFN f, with u = norm(x). Both take their weights from u.
static Route convolve_input(const DraftModel *drafter, const Convolution *weights, const DeviceBuffer *norm) {
    const Shard *shard = drafter->body.shards;
    if (!weights->base)
        return onto_residual(shard->activations.residual, norm);
    place_rows(shard, shard->activations.residual, norm, drafter->hidden, 0, 1);
    run_matmul(shard->device,
               &(MatmulOp){drafter->hidden, .products = {{weights->projection, drafter->convolution_weights, NULL}}});
    convolve(drafter, weights, 0, drafter->convolved);
    return (Route){.input = drafter->convolved, .output = drafter->hidden, .epilogue = EPILOGUE_STORE};
}

static void convolve_output(const DraftModel *drafter, const Convolution *weights) {
    if (weights->base)
        convolve(drafter, weights, 1, drafter->body.shards->activations.residual);
}

// A mask's row predicts the token at its own position.
void dflash_draft(const DraftModel *drafter, const Step *step) {
    const Shard *shard = drafter->body.shards;
    const int width = shard->config.width;
    const float scale = drafter->dflash.embedding_scale;
    Device *device = shard->device;
    DeviceBuffer *x = shard->activations.residual;
    shard_begin(shard, step);
    run_op(device, (Op){OP_EMBED, .embed = {drafter->body.embedding, .output = x}});
    if (scale != 1)
        run_norm(device, &(NormOp){x, false, width, .scale = scale, .output = x, .output_width = width});
    for (const Layer *layer = shard->layers; layer < shard->layers + shard->end_layer; layer++) {
        attention_mixer(shard, &layer->attention,
                        convolve_input(drafter, &layer->mixer_convolution, layer->mixer_norm));
        convolve_output(drafter, &layer->mixer_convolution);
        feed_forward(shard, &layer->ffn, convolve_input(drafter, &layer->ffn_convolution, layer->ffn.norm));
        convolve_output(drafter, &layer->ffn_convolution);
    }
    run_op(device, (Op){OP_GATHER, .gather = {x, width, shard->activations.output_rows_only}});
}

static void look_up(const Codebook *codebook, int rank, int32_t token, float *out) {
    weights_to_floats(codebook->type, codebook->rows + token * weights_size(codebook->type, (size_t)rank), (size_t)rank,
                      out);
}

// score = logit + Σ predecessors[previous] × query × successors[token].
void model_rescore_drafts(const Model *model, int output_row, int32_t previous, TopLogits *candidates) {
    const DraftModel *drafter = model->drafter;
    const int rank = drafter->dflash.selector_rank;
    const float cap = drafter->dflash.logit_cap;
    float before[MAX_SELECTOR_RANK], after[MAX_SELECTOR_RANK];
    if (rank)
        look_up(&drafter->predecessors, rank, previous, before);
    for (int i = 0; i < candidates->count; i++) {
        Candidate candidate = candidates->best[i];
        candidate.score *= drafter->dflash.logit_scale;
        if (cap > 0)
            candidate.score = cap * tanhf(candidate.score / cap);
        if (rank)
            look_up(&drafter->successors, rank, candidate.token, after);
        for (int j = 0; j < rank; j++)
            candidate.score += before[j] * drafter->host_queries[output_row * rank + j] * after[j];
        int at = i;
        for (; at > 0 && candidate.score > candidates->best[at - 1].score; at--)
            candidates->best[at] = candidates->best[at - 1];
        candidates->best[at] = candidate;
    }
}
