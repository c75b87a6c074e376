// Shares a model out among its devices, and loads or measures each share.
#include <stdlib.h>

#include "model/loader.h"

static void arrange(Model *model, const ModelConfig *config, Placement placement) {
    model->config = *config;
    if (placement.front_layers)
        model->shards[model->shard_count++] =
            (Shard){&model->config, placement.front, .end_layer = placement.front_layers};
    model->shards[model->shard_count++] =
        (Shard){&model->config, placement.device, placement.front_layers, .end_layer = config->layers};
}

// Loads it if there is an `err` to report to, and otherwise only measures it.
static Loader load_shard(Model *model, Shard *shard, const Checkpoint *checkpoint, const ModelLimits *limits,
                         Error *err) {
    const ModelConfig *config = &checkpoint->config;
    const bool first = shard == model->shards, last = shard == last_shard(model);
    Loader loader = {shard->device, limits, err, .failed = !err};
    loader.needs =
        (DeviceLimits){.context = limits->context,
                       .picks = limits->picks,
                       .pages = MIN(limits->picks, MAX_STEP_SPANS) * DIVIDE_UP(limits->context, PAGE_TOKENS)};
    for (int i = shard->first_layer; i < shard->end_layer; i++)
        model->layers[i] = loader_layer(&loader, checkpoint, i, 0);
    if (first)
        model->embedding = loader_matrix(&loader, &checkpoint->embedding);
    if (last) {
        const Tensor *head = checkpoint->head.file ? &checkpoint->head : &checkpoint->embedding;
        model->final_norm = loader_floats(&loader, &checkpoint->final_norm);
        model->head = first && head == &checkpoint->embedding ? model->embedding : loader_matrix(&loader, head);
    }
    shard->activations = loader_activations(&loader, config, last ? limits->picks : 0, config->vocabulary);
    if (model->drafter && checkpoint->drafter->kind == CHECKPOINT_DFLASH)
        shard->activations.taps = loader_rows(&loader, MAX_STEP_ROWS, checkpoint->drafter->fuse.columns);
    if (model->drafter && last)
        loader_drafter(&loader, model, checkpoint);

    loader.sizes.scratch += shard->device->scratch_bytes(shard->device, &loader.needs);
    loader.failed = loader.failed || !shard->device->reserve(shard->device, &loader.needs, err);
    return loader;
}

ModelSizes model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                         ModelSizes *front) {
    DraftModel unused_drafter = {0};
    Model unused = {.drafter = checkpoint->drafter && limits->drafts ? &unused_drafter : NULL};
    Loader last = {0};
    arrange(&unused, &checkpoint->config, placement);
    for (int i = 0; i < unused.shard_count; i++) {
        *front = last.sizes;
        last = load_shard(&unused, &unused.shards[i], checkpoint, limits, NULL);
    }
    (placement.front ? front : &last.sizes)->weights += last.host_bytes;
    return last.sizes;
}

Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err) {
    const bool drafts = checkpoint->drafter && limits->drafts;
    Model *model = calloc(1, sizeof *model);
    if (model && drafts)
        model->drafter = calloc(1, sizeof *model->drafter);
    bool ok = (model && (!drafts || model->drafter)) || FAIL_MEMORY(err);
    if (ok)
        arrange(model, &checkpoint->config, placement);
    for (int i = 0; ok && i < model->shard_count; i++)
        ok = !load_shard(model, &model->shards[i], checkpoint, limits, err).failed;
    if (ok)
        return model;
    model_free(model);
    return NULL;
}

void model_free(Model *model) {
    if (model)
        drafter_free(model->drafter);
    free(model);
}
