// A step is one forward pass over a ragged batch of rows. A row is one token of one sequence, and its result does not
// depend, in any bit, on the other rows. A step holds numbers and no pointers, so it can go to a device as one block.
#pragma once

#include <stdint.h>

#include "base/sizes.h"
#include "device/shapes.h"

enum {
    PAGE_TOKENS = 32, // positions whose K and V a page holds
    MAX_STEP_ROWS = 512,
    MAX_STEP_SPANS = 64,
    MAX_DRAFTS = 31, // so that they and their anchor touch at most two pages
    MAX_CARDS = 8,   // that a step runs on
    NO_STATE = -1,
};

// The experts that a row takes, with the shared one, and those that all of a step's rows take.
enum { MAX_ROW_EXPERTS = MAX_EXPERTS_USED + 1, MAX_STEP_ROUTES = MAX_STEP_ROWS * MAX_ROW_EXPERTS };

// Consecutive rows of one sequence. A slot holds every GDN layer's state and convolution history; a snapshot is a slot
// that no span writes. No span may read a slot, or a position of a page, that another span of the same step writes.
//
// Drafts may be rejected, so they leave the slot alone, and write what would move it on to a log. The sequence's next
// span replays those that were accepted, which reads no weights.
typedef struct {
    int32_t first_row, row_count;
    int32_t first_position;
    int32_t first_new_position; // its pages have K and V up to here already, and others may be reading them
    int32_t first_page;  // where its page table, which covers every position up to its last, starts in Step.pages
    int32_t read_state;  // the state before the first row, or NO_STATE for zeros
    int32_t write_state; // receives the state after the last row that is no draft
    int32_t drafts;      // its last so many rows, and never its first
    int32_t replay;      // rows of the log that come between the read slot's state and its first row
    int32_t journal;
} Span;

typedef struct {
    int32_t token, position;
    int32_t span;
    int32_t save_state; // receives the state after this row, or NO_STATE
} Row;

typedef struct {
    int32_t span_count, row_count, output_count, page_count;
    Span spans[MAX_STEP_SPANS];
    Row rows[MAX_STEP_ROWS];
    int32_t output_rows[MAX_STEP_ROWS]; // the rows whose logits are wanted
    int32_t pages[];
} Step;

// A sequence's place, from which its next span is made.
typedef struct {
    int position;         // of the next token
    const int32_t *pages; // position p is in pages[p / PAGE_TOKENS]
    int read_state, write_state;
    int journal, replay; // the read slot is `replay` rows behind the position
} Cursor;

// An empty step with room for `pages` page table entries over all spans, to be released with free(); or NULL.
Step *step_new(int pages);
void step_clear(Step *step);

// Appends a span and moves the cursor past it. Returns the index of its first row.
int step_add_span(Step *step, Cursor *cursor, const int32_t *tokens, int count);

// Makes the last rows of the last span drafts, and moves the cursor back before them.
void step_mark_drafts(Step *step, Cursor *cursor, int count);

// Once that step has run, moves the cursor past the first drafts.
void cursor_accept(Cursor *cursor, int count);

void step_add_output(Step *step, int row);

// A draft's entry in a GDN layer's log: the convolution's input, then at these offsets the unit keys, the values, and
// each head's decay and β.
typedef struct {
    int keys, values, gates, floats;
} GdnJournalEntry;

// The keys that a span's row at `position` sees.
static inline int visible_first(Visibility visibility, int position) {
    return visibility.window ? MAX(0, position + 1 - visibility.window) : 0;
}

static inline int visible_end(Visibility visibility, const Span *span, int position) {
    const int end = visibility.sees_span ? span->first_position + span->row_count : position + 1;
    return visibility.window ? MIN(end, position + visibility.window) : end;
}

// The row's place in its span's log; negative if it is no draft.
static inline int draft_index(const Span *span, int row) {
    return row - (span->first_row + span->row_count - span->drafts);
}
