#include "device/step.h"

#include <stdlib.h>
#include <string.h>

size_t step_bytes(int rows, int pages) {
    return sizeof(Step) + (sizeof(Row) + sizeof(int32_t)) * rows + sizeof(int32_t) * pages;
}

Step *step_new(int rows, int pages) {
    Step *step = calloc(1, step_bytes(rows, pages));
    if (!step)
        return NULL;
    step->rows = (Row *)(step + 1);
    step->output_rows = (int32_t *)(step->rows + rows);
    step->pages = step->output_rows + rows;
    return step;
}

void step_clear(Step *step) {
    step->span_count = step->row_count = step->output_count = step->page_count = 0;
}

void step_copy(Step *to, const Step *from) {
    Step copy = *from;
    copy.rows = memcpy(to->rows, from->rows, sizeof *from->rows * from->row_count);
    copy.output_rows = memcpy(to->output_rows, from->output_rows, sizeof *from->output_rows * from->output_count);
    copy.pages = memcpy(to->pages, from->pages, sizeof *from->pages * from->page_count);
    *to = copy;
}

// Returns where the table starts.
static int add_table(Step *step, const int32_t *table, int length) {
    memcpy(step->pages + step->page_count, table, sizeof *table * length);
    step->page_count += length;
    return step->page_count - length;
}

int step_add_span(Step *step, Cursor *cursor, const int32_t *tokens, int count) {
    const int first_row = step->row_count, pages = DIVIDE_UP(cursor->position + count, PAGE_TOKENS);
    const int first_page = add_table(step, cursor->pages, pages);
    step->spans[step->span_count] = (Span){
        .first_row = first_row,
        .row_count = count,
        .first_position = cursor->position,
        .first_new_position = cursor->position,
        .first_page = first_page,
        .first_window_page = cursor->window_pages ? add_table(step, cursor->window_pages, pages) : first_page,
        .read_state = cursor->read_state,
        .write_state = cursor->write_state,
        .replay = cursor->replay,
        .journal = cursor->journal,
    };
    for (int i = 0; i < count; i++)
        step->rows[first_row + i] = (Row){tokens[i], cursor->position + i, step->span_count, NO_STATE};
    step->span_count++;
    step->row_count += count;
    cursor->position += count;
    cursor->read_state = cursor->write_state;
    cursor->replay = 0;
    return first_row;
}

Cursor step_cursor_of(const Step *step, const Span *span) {
    return (Cursor){
        .position = span->first_position,
        .pages = step->pages + span->first_page,
        .read_state = span->read_state,
        .write_state = span->write_state,
        .journal = span->journal,
        .replay = span->replay,
        .window_pages = span->first_window_page != span->first_page ? step->pages + span->first_window_page : NULL,
    };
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
