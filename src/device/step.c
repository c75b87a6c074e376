#include "device/step.h"

#include <stdlib.h>
#include <string.h>

Step *step_new(int pages) {
    return calloc(1, sizeof(Step) + (size_t)pages * sizeof(int32_t));
}

void step_clear(Step *step) {
    step->span_count = step->row_count = step->pick_count = step->page_count = 0;
}

int step_add_span(Step *step, Cursor *cursor, const int32_t *tokens, int count) {
    const int first_row = step->row_count, pages = DIVIDE_UP(cursor->position + count, PAGE_TOKENS);
    step->spans[step->span_count] = (Span){
        .first_row = first_row,
        .row_count = count,
        .first_position = cursor->position,
        .first_new_position = cursor->position,
        .first_page = step->page_count,
        .read_slot = cursor->read_slot,
        .write_slot = cursor->write_slot,
        .replay = cursor->replay,
        .log = cursor->log,
    };
    for (int i = 0; i < count; i++)
        step->rows[first_row + i] = (Row){tokens[i], cursor->position + i, step->span_count, NO_SLOT};
    memcpy(step->pages + step->page_count, cursor->pages, (size_t)pages * sizeof *step->pages);
    step->span_count++;
    step->row_count += count;
    step->page_count += pages;
    cursor->position += count;
    cursor->read_slot = cursor->write_slot;
    cursor->replay = 0;
    return first_row;
}

void step_mark_drafts(Step *step, Cursor *cursor, int count) {
    step->spans[step->span_count - 1].drafts = count;
    cursor->position -= count;
}

void cursor_accept(Cursor *cursor, int count) {
    cursor->position += count;
    cursor->replay = count;
}

void step_pick(Step *step, int row) {
    step->picks[step->pick_count++] = row;
}
