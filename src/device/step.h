// A step is one forward pass over a ragged batch of rows. A row is one token of one sequence, and its result does not
// depend, in any bit, on the rows of other sequences, nor on how its own sequence is cut into steps.
#pragma once

#include <stdint.h>

#include "base/sizes.h"
#include "device/shapes.h"

enum {
    DEFAULT_STEP_ROWS = 512,
    LONG_STEP_ROWS = 2048, // on a GPU that has the memory for them
    MAX_STEP_ROWS = 8192,  // the most that DeviceLimits.rows may be; nothing is sized by it
    MAX_STEP_SPANS = 64,
    MAX_DRAFTS = 31, // so that drafts and their anchor touch at most two pages
    MAX_CARDS = 8,   // that a step runs on
    NO_STATE = -1,
};

// Consecutive rows of one sequence. A recurrent state holds every GDN layer's matrix and convolution history; a
// snapshot is a state that no span writes. No span may read a state, or a position of a page, that another span of the
// same step writes.
//
// Drafts may be rejected, so they leave the state alone, and write what would move it on to a journal. The sequence's
// next span replays the drafts that were accepted, which reads no weights.
typedef struct {
    int32_t first_row, row_count;
    int32_t first_position;
    int32_t first_new_position; // its ordinary pages have K and V up to here already, and others may be reading them
    int32_t first_page;        // where its page table, which covers every position up to its last, starts in Step.pages
    int32_t first_window_page; // where its window table starts; entries before the first row's window are never read
    int32_t read_state;        // the state before the first row, or NO_STATE for zeros
    int32_t write_state;       // receives the state after the last row that is no draft
    int32_t drafts;            // how many of its last rows are drafts; its first row never is
    int32_t replay;            // rows of the journal that come between the read state and its first row
    int32_t journal;
} Span;

typedef struct {
    int32_t token, position;
    int32_t span;
    int32_t save_state; // receives the state after this row, or NO_STATE
} Row;

// The arrays lie in the step's own allocation, so a step is copied with step_copy.
typedef struct {
    int32_t span_count, row_count, output_count, page_count;
    Span spans[MAX_STEP_SPANS];
    Row *rows;
    int32_t *output_rows; // the rows whose logits are wanted
    int32_t *pages;       // the spans' page tables, one after another
} Step;

// A sequence's place, from which its next span is made.
typedef struct {
    int position;         // of the next token
    const int32_t *pages; // position p is in pages[p / PAGE_TOKENS]
    int read_state, write_state;
    int journal, replay;         // the read state is `replay` rows behind the position
    const int32_t *window_pages; // the page table of sliding layers; if NULL, they use the numbers in `pages`
} Cursor;

// An empty step, to be released with free(); or NULL. `pages` counts the entries of all spans' page tables, and a span
// with a window table has two tables of the same length.
Step *step_new(int rows, int pages);
size_t step_bytes(int rows, int pages);
void step_clear(Step *step);
// `to` must have room for what `from` holds.
void step_copy(Step *to, const Step *from);

// Appends a span and moves the cursor past it. Returns the index of its first row.
int step_add_span(Step *step, Cursor *cursor, const int32_t *tokens, int count);

// The cursor from which a span was made. It points into the step.
Cursor step_cursor_of(const Step *step, const Span *span);

// Makes the last rows of the last span drafts, and moves the cursor back before them.
void step_mark_drafts(Step *step, Cursor *cursor, int count);

// Once a step with drafts has run, moves the cursor past the first `count` of them.
void cursor_accept(Cursor *cursor, int count);

void step_add_output(Step *step, int row);

// A span's row at `position` sees the keys from visible_first up to visible_end.
static inline int visible_first(Visibility visibility, int position) {
    return visibility.window ? MAX(0, position + 1 - visibility.window) : 0;
}

static inline int visible_end(Visibility visibility, const Span *span, int position) {
    const int end = visibility.sees_span ? span->first_position + span->row_count : position + 1;
    return visibility.window ? MIN(end, position + visibility.window) : end;
}

// How many segments of keys a span's rows see.
static inline int span_segments(Visibility visibility, const Span *span) {
    const int first = visible_first(visibility, span->first_position) / SEGMENT_KEYS;
    return DIVIDE_UP(span->first_position + span->row_count, SEGMENT_KEYS) - first;
}

// The row's place in its span's journal; negative if it is no draft.
static inline int draft_index(const Span *span, int row) {
    return row - (span->first_row + span->row_count - span->drafts);
}
