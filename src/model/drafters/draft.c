// Runs a loaded drafter, of whatever kind: it follows every step of its target, and it drafts.
#include "model/draft.h"

#include <string.h>

#include "model/drafters/small_model.h"

void drafter_follow(Model *model, const Step *step) {
    DraftModel *drafter = model->drafter;
    for (int row = 0; row < step->row_count; row++)
        shortlist_note(&drafter->shortlist, step->rows[row].token);
    if (!drafter->postponed)
        program_run(&drafter->passes[PASS_FOLLOW], step, 0);
    else
        small_model_follow(model, step);
    model->last_device->submit(model->last_device);
}

static bool collect(Device *device, DraftModel *drafter, int rows, Error *err) {
    const TopLogits *best = device->wait(device, drafter->head.best, sizeof *best * rows, err);
    if (!best)
        return false;
    for (int row = 0; row < rows; row++) {
        TopLogits *out = &drafter->candidates[row];
        out->count = best[row].count;
        for (int i = 0; i < out->count; i++)
            out->best[i] =
                (Candidate){best[row].best[i].score, shortlist_token(&drafter->shortlist, best[row].best[i].token)};
    }
    const size_t bytes = sizeof(float) * rows * drafter->head.query_width;
    const float *queries = bytes ? device->wait(device, drafter->head.queries, bytes, err) : NULL;
    if (queries)
        memcpy(drafter->queries, queries, bytes);
    return queries || !bytes;
}

TopLogits *model_draft(Model *model, Step *step, int pass, Error *err) {
    DraftModel *drafter = model->drafter;
    Shortlist *shortlist = &drafter->shortlist;
    Device *device = model->last_device;
    if (model->failure.code) {
        *err = model->failure;
        return NULL;
    }
    if (shortlist->changed)
        device->write(device, drafter->shortlist_runs, 0, shortlist->runs, sizeof *shortlist->runs * shortlist->length);
    shortlist->changed = false;
    if (drafter->postponed)
        small_model_ready_draft(model, step, pass);
    const bool redrafts = pass > 0 && drafter->passes[PASS_REDRAFT].count;
    program_run(&drafter->passes[redrafts ? PASS_REDRAFT : PASS_FORWARD], step, 0);
    program_run(&drafter->head.program, step, 0);
    program_run(&drafter->head.top_k, step, 0);
    device->submit(device);
    return collect(device, drafter, step->output_count, err) ? drafter->candidates : NULL;
}

void model_rescore_drafts(const Model *model, int output_row, int32_t previous, TopLogits *candidates) {
    const DraftModel *drafter = model->drafter;
    const float *query = drafter->queries ? drafter->queries + (size_t)output_row * drafter->head.query_width : NULL;
    drafter->family->rescore(drafter->own, drafter->tables, query, previous, candidates);
}

void model_reset_drafter(Model *model, bool learns) {
    shortlist_reset(&model->drafter->shortlist, !learns);
}
