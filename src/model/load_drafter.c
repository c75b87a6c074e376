// Loads a drafter beside its target.
#include <stdlib.h>

#include "model/loader.h"

static Codebook load_codebook(Loader *loader, const Tensor *tensor) {
    uint8_t *rows = loader_host_memory(loader, weights_size(tensor->type, (size_t)tensor->rows * tensor->columns));
    loader->failed = loader->failed || !tensor_read_rows(tensor, 0, tensor->rows, rows, loader->err);
    return (Codebook){tensor->type, rows};
}

// What it lacks it borrows. A target's embedding may be on another device, but a tied head is the same matrix.
static void load_tables(Loader *loader, Model *body, const Model *target, const Checkpoint *checkpoint) {
    const Checkpoint *own = checkpoint->drafter;
    if (own->embedding.file)
        body->embedding = loader_matrix(loader, &own->embedding);
    else if (last_shard(target)->first_layer == 0)
        body->embedding = target->embedding;
    else
        body->embedding = checkpoint->head.file ? loader_matrix(loader, &checkpoint->embedding) : target->head;
    if (own->head.file)
        body->head = loader_matrix(loader, &own->head);
    else
        body->head = own->kind == CHECKPOINT_MODEL ? body->embedding : target->head;
    body->final_norm = loader_floats(loader, &own->final_norm);
}

static void load_mtp(Loader *loader, DraftModel *drafter, const Checkpoint *own) {
    const int width = own->config.width;
    drafter->embedding_norm = loader_floats(loader, &own->embedding_norm);
    drafter->joined = loader_rows(loader, DEFAULT_STEP_ROWS, 2 * width);
    drafter->last_hidden = loader_blocks(loader, BLOCK_STATE, sizeof(float) * width, 0);
    drafter->hidden_logs = loader_logs(loader, width);
}

static void load_selector(Loader *loader, DraftModel *drafter, const Checkpoint *own, int output_rows) {
    const int width = own->config.width, rank = own->dflash.selector_rank;
    drafter->selector = loader_matrix(loader, &own->selector);
    drafter->convolved = loader_rows(loader, DEFAULT_STEP_ROWS, width);
    drafter->convolution_weights =
        loader_rows(loader, DEFAULT_STEP_ROWS, dflash_convolution_weights(&own->dflash, width));
    drafter->selector_queries = loader_rows(loader, output_rows, rank);
    drafter->host_queries = loader_host_memory(loader, sizeof(float) * output_rows * rank);
    drafter->predecessors = load_codebook(loader, &own->predecessors);
    drafter->successors = load_codebook(loader, &own->successors);
}

void loader_drafter(Loader *loader, Model *model, const Checkpoint *checkpoint) {
    const Checkpoint *own = checkpoint->drafter;
    const ModelLimits *limits = loader->limits;
    const int output_rows =
        own->kind == CHECKPOINT_DFLASH ? MIN(limits->output_rows, limits->journals * limits->drafts) : limits->journals;
    const int vocabulary = own->config.vocabulary, runs = shortlist_length(vocabulary);
    DraftModel *drafter = model->drafter;
    Model *body = &drafter->body;
    drafter->kind = own->kind;
    drafter->dflash = own->dflash;
    drafter->first_spare_slot = limits->states;
    body->config = own->config;
    body->shards[body->shard_count++] = (Shard){loader->device, .end_layer = own->config.layers, .config = own->config};

    drafter->fuse = loader_matrix(loader, &own->fuse);
    drafter->hidden_norm = loader_floats(loader, &own->hidden_norm);
    loader_layers(loader, own, body->shards, limits->journals);
    load_tables(loader, body, model, checkpoint);
    body->shards->activations =
        loader_activations(loader, &own->config, output_rows, runs ? runs * SHORTLIST_RUN : vocabulary);
    drafter->candidates = loader_host_memory(loader, sizeof(TopLogits) * output_rows);
    drafter->shortlist_runs = runs ? loader_rows(loader, 1, runs) : NULL;
    if (!loader->failed && !shortlist_init(&drafter->shortlist, vocabulary))
        loader_out_of_memory(loader);

    if (own->kind == CHECKPOINT_MODEL) {
        loader->host_sizes.weights += 2 * step_bytes(DEFAULT_STEP_ROWS, loader->needs.pages);
        drafter->postponed = loader->failed ? NULL : step_new(DEFAULT_STEP_ROWS, loader->needs.pages);
        drafter->spare_step = loader->failed ? NULL : step_new(DEFAULT_STEP_ROWS, loader->needs.pages);
        if (!loader->failed && !(drafter->postponed && drafter->spare_step))
            loader_out_of_memory(loader);
        return;
    }
    drafter->hidden = loader_rows(loader, DEFAULT_STEP_ROWS, own->config.width);
    if (own->kind == CHECKPOINT_MTP)
        load_mtp(loader, drafter, own);
    else if (own->dflash.selector_candidates)
        load_selector(loader, drafter, own, output_rows);
}

void drafter_free(DraftModel *drafter) {
    if (!drafter)
        return;
    free(drafter->body.shards->layers);
    shortlist_free(&drafter->shortlist);
    free(drafter->candidates);
    free(drafter->host_queries);
    free(drafter->predecessors.rows);
    free(drafter->successors.rows);
    free(drafter->postponed);
    free(drafter->spare_step);
    free(drafter);
}
