// Shares a model out among its devices, and loads or measures each share.
#include <stdlib.h>
#include <string.h>

#include "model/loader.h"

static void add_shard(Model *model, Device *device, int first_layer, int layers, Portion portion) {
    if (layers)
        model->shards[model->shard_count++] = (Shard){device, first_layer, first_layer + layers, portion,
                                                      .config = portion_config(&portion, &model->config)};
}

static void arrange(Model *model, const Checkpoint *checkpoint, const Placement *placement) {
    model->config = checkpoint->config;
    add_shard(model, placement->front, 0, placement->front_layers, (Portion){0});
    for (int i = 0, first = placement->front_layers; i < placement->count; i++) {
        const int layers = placement_layers(placement, model->config.layers, i);
        add_shard(model, placement->devices[i], first, layers, portion_of(placement, checkpoint, i));
        first += placement->tensor_parallel ? 0 : layers;
    }
    if (!model->config.experts.count || placement->front_expert_layers <= placement->front_layers)
        return;
    model->host_experts =
        (HostExperts){placement->front, placement->front_expert_layers, .row_count = &model->submitted_rows};
    for (Shard *shard = model->shards; shard < model->shards + model->shard_count; shard++)
        if (shard->device != placement->front && shard->first_layer < placement->front_expert_layers)
            shard->host_experts = &model->host_experts;
}

static void load_exchange(Loader *loader, const Model *model, Shard *shard, int taps_width) {
    const Stage stage = stage_of(model, shard);
    const bool hands_on = lead_of(stage) != last_shard(model);
    for (int i = 0; stage.count > 1 && i < stage.count; i++)
        shard->activations.partials[i] = loader_rows(loader, DEFAULT_STEP_ROWS, model->config.width);
    if (shard->host_experts)
        shard->activations.from_host = loader_rows(loader, DEFAULT_STEP_ROWS, model->config.width);
    if (taps_width && shard == lead_of(stage))
        shard->activations.taps = loader_rows(loader, DEFAULT_STEP_ROWS, taps_width);
    for (size_t i = 0; (hands_on || stage.count > 1) && i < COUNT_OF(shard->outboxes); i++) {
        shard->outboxes[i] = loader_outbox(loader, model->config.width);
        if (hands_on && taps_width)
            shard->tap_outboxes[i] = loader_outbox(loader, taps_width);
    }
}

static void reserve_scratch(Loader *loader) {
    Device *device = loader->device;
    loader->sizes.scratch += device->scratch_bytes(device, &loader->needs);
    loader->failed = loader->failed || !device->reserve(device, &loader->needs, loader->err);
}

// After the shards, which have loaded the weights. A front with layers of its own has the scratch for experts already.
static void load_host_experts(Loader *host, Model *model) {
    HostExperts *experts = &model->host_experts;
    if (!experts->device)
        return;
    const size_t crossing_bytes =
        sizeof(float) * DEFAULT_STEP_ROWS * MAX(model->config.width, model->config.experts.count);
    experts->rows = loader_rows(host, DEFAULT_STEP_ROWS, model->config.width);
    experts->scores = loader_rows(host, DEFAULT_STEP_ROWS, model->config.experts.count);
    experts->outbox = loader_outbox(host, model->config.width);
    experts->crossing = loader_host_memory(host, crossing_bytes);
    if (model->shards->device != experts->device)
        reserve_scratch(host);
}

// Loads it if the host's loader has an `err` to report to, and otherwise only measures it.
static Loader load_shard(Model *model, Shard *shard, const Checkpoint *checkpoint, Loader *host) {
    const ModelLimits *limits = host->limits;
    const bool embeds = shard == lead_of(stage_of(model, model->shards)), last = shard == last_shard(model);
    Loader loader = {shard->device, limits, host->err, .failed = !host->err, .host = host};
    loader.needs =
        (DeviceLimits){.rows = DEFAULT_STEP_ROWS,
                       .context = limits->context,
                       .output_rows = limits->output_rows,
                       .pages = MIN(limits->output_rows, MAX_STEP_SPANS) * DIVIDE_UP(limits->context, PAGE_TOKENS)};
    loader_layers(&loader, checkpoint, shard, 0);
    if (embeds)
        model->embedding = loader_matrix(&loader, &checkpoint->embedding);
    if (last) {
        const Tensor *head = checkpoint_head(checkpoint);
        model->final_norm = loader_floats(&loader, &checkpoint->final_norm);
        model->head = embeds && head == &checkpoint->embedding ? model->embedding : loader_matrix(&loader, head);
    }
    shard->activations =
        loader_activations(&loader, &shard->config, last ? limits->output_rows : 0, model->config.vocabulary);
    if (last && model->config.pooling)
        shard->activations.hidden = loader_rows(&loader, DEFAULT_STEP_ROWS, model->config.width);
    const bool has_taps = model->drafter && checkpoint->drafter && checkpoint->drafter->kind == CHECKPOINT_DFLASH;
    load_exchange(&loader, model, shard, has_taps ? checkpoint->drafter->fuse.columns : 0);
    if (model->drafter && last)
        loader_drafter(&loader, model, checkpoint);
    reserve_scratch(&loader);
    return loader;
}

void model_sizes_add(ModelSizes *sum, ModelSizes more) {
    sum->weights += more.weights;
    sum->widening += more.widening;
    sum->scratch += more.scratch;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        sum->block_bytes[kind] += more.block_bytes[kind];
}

void model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                   ModelSizes sizes[1 + MAX_CARDS]) {
    DraftModel unused_drafter = {0};
    Model unused = {.drafter = checkpoint->drafter && limits->drafts ? &unused_drafter : NULL};
    arrange(&unused, checkpoint, &placement);
    Loader host = {placement.front, limits, .failed = true, .needs.rows = DEFAULT_STEP_ROWS};
    memset(sizes, 0, sizeof *sizes * (1 + MAX_CARDS));
    for (int i = 0; i < unused.shard_count; i++) {
        const Loader loader = load_shard(&unused, &unused.shards[i], checkpoint, &host);
        const bool is_front = i == 0 && placement.front_layers;
        model_sizes_add(&sizes[is_front ? 0 : 1 + placement.count - (unused.shard_count - i)], loader.sizes);
        model_sizes_add(&sizes[0], loader.host_sizes);
    }
    load_host_experts(&host, &unused);
    model_sizes_add(&sizes[0], host.sizes);
    model_sizes_add(&sizes[0], host.host_sizes);
}

Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err) {
    const bool drafts = checkpoint->drafter && limits->drafts;
    Model *model = calloc(1, sizeof *model);
    if (model && drafts)
        model->drafter = calloc(1, sizeof *model->drafter);
    bool ok = (model && (!drafts || model->drafter)) || FAIL_MEMORY(err);
    if (ok)
        arrange(model, checkpoint, &placement);
    Loader host = {placement.front, limits, .err = err, .needs.rows = DEFAULT_STEP_ROWS};
    for (int i = 0; ok && i < model->shard_count; i++)
        ok = !load_shard(model, &model->shards[i], checkpoint, &host).failed;
    if (ok)
        load_host_experts(&host, model);
    if (ok && !host.failed)
        return model;
    model_free(model);
    return NULL;
}

// One device may still be reading another's outbox, so all finish before any can be closed.
void model_free(Model *model) {
    if (!model)
        return;
    for (Shard *shard = model->shards; shard < model->shards + model->shard_count; shard++) {
        Error ignored;
        if (model->shard_count > 1)
            shard->device->wait(shard->device, NULL, 0, &ignored);
        free(shard->layers);
    }
    free(model->host_experts.crossing);
    drafter_free(model->drafter);
    free(model);
}
