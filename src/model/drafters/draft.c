// Runs a loaded drafter, of whatever kind: it follows every step of its target, and it drafts.
#include "model/draft.h"

#include <string.h>

#include "model/loaded.h"

// A smaller model as a drafter runs each of its target's steps too, but a row at a time that would cost much even while
// nothing is drafted. Steps that only go on by a token are therefore put off and joined, until anything else needs its
// pages or states.
enum { MAX_POSTPONED_ROWS = 16 };

void drafter_catch_up(Model *model) {
    Step *postponed = model->drafter ? model->drafter->postponed : NULL;
    if (!postponed || postponed->row_count == 0)
        return;
    program_run(&model->drafter->passes[PASS_FORWARD], postponed, 0);
    model->last_device->submit(model->last_device);
    step_clear(postponed);
}

// Whether each span is one new row, that leaves nothing behind for others.
static bool may_wait(const Step *step) {
    for (int i = 0; i < step->span_count; i++)
        if (step->spans[i].row_count > 1 || step->spans[i].first_new_position > step->spans[i].first_position ||
            step->rows[i].save_state != NO_STATE)
            return false;
    return true;
}

static bool continues(const Step *before, const Step *step) {
    bool all = before->span_count == step->span_count;
    for (int i = 0; all && i < step->span_count; i++) {
        const Span *old = &before->spans[i], *span = &step->spans[i];
        const int page = (old->first_position + old->row_count - 1) / PAGE_TOKENS;
        all = span->first_position == old->first_position + old->row_count && span->read_state == old->write_state &&
              span->write_state == old->write_state &&
              step->pages[span->first_page + page] == before->pages[old->first_page + page];
    }
    return all;
}

static void join(const Step *before, const Step *step, Step *out) {
    step_clear(out);
    for (int i = 0; i < step->span_count; i++) {
        const Span *old = &before->spans[i];
        const Cursor later = step_cursor_of(step, &step->spans[i]);
        Cursor cursor = step_cursor_of(before, old);
        cursor.pages = later.pages;
        cursor.window_pages = later.window_pages;
        int32_t tokens[MAX_POSTPONED_ROWS];
        for (int row = 0; row < old->row_count; row++)
            tokens[row] = before->rows[old->first_row + row].token;
        tokens[old->row_count] = step->rows[i].token;
        step_add_span(out, &cursor, tokens, old->row_count + 1);
    }
}

static void small_model_follow(Model *target, const Step *step) {
    DraftModel *drafter = target->drafter;
    Step *next = drafter->spare_step;
    if (may_wait(step) && continues(drafter->postponed, step)) {
        join(drafter->postponed, step, next);
    } else {
        drafter_catch_up(target);
        step_copy(next, step);
        next->output_count = 0;
    }
    drafter->spare_step = drafter->postponed;
    drafter->postponed = next;
    if (!may_wait(step) || next->row_count >= MAX_POSTPONED_ROWS)
        drafter_catch_up(target);
}

// Catches up, and makes each span's state go on in a spare one.
static void small_model_ready_draft(Model *target, Step *step, int pass) {
    drafter_catch_up(target);
    for (int i = 0; i < step->span_count; i++) {
        step->spans[i].write_state = target->drafter->first_spare_state + i;
        if (pass > 0)
            step->spans[i].read_state = step->spans[i].write_state;
    }
}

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
    if (drafter->head.query_width)
        device->read_at_wait(device, drafter->head.queries, drafter->queries,
                             sizeof(float) * rows * drafter->head.query_width);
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
    return true;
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
