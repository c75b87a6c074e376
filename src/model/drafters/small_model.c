#include "model/drafters/small_model.h"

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

void small_model_follow(Model *target, const Step *step) {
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

void small_model_ready_draft(Model *target, Step *step, int pass) {
    drafter_catch_up(target);
    for (int i = 0; i < step->span_count; i++) {
        step->spans[i].write_state = target->drafter->first_spare_state + i;
        if (pass > 0)
            step->spans[i].read_state = step->spans[i].write_state;
    }
}
