// What the drafters share: the choice among them, and the head.
#include "model/draft.h"

#include <string.h>

#include "model/drafters.h"

enum { DRAFT_CANDIDATES = 64 }; // enough for any usual top_k
_Static_assert((int)MAX_SELECTOR_CANDIDATES <= (int)MAX_CANDIDATES, "a selection holds what DFlash2 asks for");

void drafter_follow(Model *model, const Step *step) {
    DraftModel *drafter = model->drafter;
    for (int row = 0; row < step->row_count; row++)
        shortlist_note(&drafter->shortlist, step->rows[row].token);
    if (drafter->kind == CHECKPOINT_MTP)
        mtp_follow(model, step);
    else if (drafter->kind == CHECKPOINT_DFLASH)
        dflash_follow(model, step);
    else
        small_model_follow(drafter, step);
    last_shard(model)->device->submit(last_shard(model)->device);
}

void drafter_catch_up(Model *model) {
    if (model->drafter && model->drafter->kind == CHECKPOINT_MODEL)
        small_model_catch_up(model->drafter);
}

static void run_head(const DraftModel *drafter) {
    const Model *body = &drafter->body;
    const Activations *a = &body->shards->activations;
    const int runs = drafter->shortlist.length, width = runs ? runs * SHORTLIST_RUN : body->config.vocabulary;
    const int wanted = drafter->selector ? drafter->dflash.selector_candidates : DRAFT_CANDIDATES;
    Device *device = body->shards->device;
    MatmulOp op = {a->output_rows_only, .output_rows_only = true, .norm = body->final_norm,
                   .epsilon = body->config.norm_epsilon};
    op.products[0] = (Product){drafter->selector, drafter->selector_queries, NULL};
    if (drafter->selector)
        run_matmul(device, &op);
    op.products[0] = (Product){body->head, a->logits, NULL};
    op.shortlist = drafter->shortlist_runs;
    op.shortlist_runs = runs;
    run_matmul(device, &op);
    run_top_k(device, &(TopKOp){a->logits, width, width, wanted, false, a->top_logits});
    device->submit(device);
}

static bool collect(DraftModel *drafter, int output_rows, Error *err) {
    const Shard *shard = drafter->body.shards;
    Device *device = shard->device;
    const TopLogits *best = device->wait(device, shard->activations.top_logits, sizeof *best * output_rows, err);
    if (!best)
        return false;
    for (int output_row = 0; output_row < output_rows; output_row++) {
        TopLogits *out = &drafter->candidates[output_row];
        out->count = best[output_row].count;
        for (int i = 0; i < out->count; i++)
            out->best[i] = (Candidate){best[output_row].best[i].score,
                                       shortlist_token(&drafter->shortlist, best[output_row].best[i].token)};
    }
    const size_t bytes = sizeof(float) * output_rows * drafter->dflash.selector_rank;
    const float *queries = bytes ? device->wait(device, drafter->selector_queries, bytes, err) : NULL;
    if (queries)
        memcpy(drafter->host_queries, queries, bytes);
    return queries || !bytes;
}

TopLogits *model_draft(Model *model, Step *step, int pass, Error *err) {
    DraftModel *drafter = model->drafter;
    Shortlist *shortlist = &drafter->shortlist;
    Device *device = last_shard(model)->device;
    if (model->failure.code) {
        *err = model->failure;
        return NULL;
    }
    if (shortlist->changed)
        device->write(device, drafter->shortlist_runs, 0, shortlist->runs, sizeof *shortlist->runs * shortlist->length);
    shortlist->changed = false;
    if (drafter->kind == CHECKPOINT_MTP)
        mtp_draft(drafter, step, pass);
    else if (drafter->kind == CHECKPOINT_DFLASH)
        dflash_draft(drafter, step);
    else
        small_model_draft(drafter, step, pass);
    run_head(drafter);
    return collect(drafter, step->output_count, err) ? drafter->candidates : NULL;
}

void model_reset_drafter(Model *model, bool learns) {
    shortlist_reset(&model->drafter->shortlist, !learns);
}
