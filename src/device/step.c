#include "device/step.h"

#include <stdlib.h>
#include <string.h>

Step *step_new(int pages) {
    return calloc(1, sizeof(Step) + (size_t)pages * sizeof(int32_t));
}

void step_clear(Step *step) {
    step->span_count = step->row_count = step->output_count = step->page_count = 0;
}

int step_add_span(Step *step, Cursor *cursor, const int32_t *tokens, int count) {
    const int first_row = step->row_count, pages = DIVIDE_UP(cursor->position + count, PAGE_TOKENS);
    step->spans[step->span_count] = (Span){
        .first_row = first_row,
        .row_count = count,
        .first_position = cursor->position,
        .first_new_position = cursor->position,
        .first_page = step->page_count,
        .read_state = cursor->read_state,
        .write_state = cursor->write_state,
        .replay = cursor->replay,
        .journal = cursor->journal,
    };
    for (int i = 0; i < count; i++)
        step->rows[first_row + i] = (Row){tokens[i], cursor->position + i, step->span_count, NO_STATE};
    memcpy(step->pages + step->page_count, cursor->pages, (size_t)pages * sizeof *step->pages);
    step->span_count++;
    step->row_count += count;
    step->page_count += pages;
    cursor->position += count;
    cursor->read_state = cursor->write_state;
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

void step_add_output(Step *step, int row) {
    step->output_rows[step->output_count++] = row;
}
