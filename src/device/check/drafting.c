// The ops that only drafters use, against their formulas.
#include "device/check/ops.h"

enum { WIDTH = 304, GROUP = 16, TAPS = 3, FIRST_ROWS = 5, ROWS = 9, COUNT = ROWS * WIDTH };
static const double FLOAT_ERROR = 2e-6; // of results up to a few, from a few roundings

static const int32_t ZEROS[ROWS];

static void begin_two_spans(Rig *rig, Cursor *first, Cursor *second) {
    step_clear(rig->step);
    step_add_span(rig->step, first, ZEROS, FIRST_ROWS);
    step_add_span(rig->step, second, ZEROS, ROWS - FIRST_ROWS);
}

// `sources` has the row of `inputs` that each row of the output must be, or -1 for zeros.
static void expect_shifted(Rig *rig, ShiftOp op, const float *inputs, const int *sources) {
    const size_t count = (size_t)rig->step->row_count * WIDTH;
    op.output = rig_output(rig, count);
    rig_begin(rig);
    rig_queue(rig, (Op){OP_SHIFT, .shift = op});
    const float *got = rig_result(rig, op.output, count);
    for (size_t at = 0; at < count; at++)
        rig_expect_near(rig, at, WIDTH, got[at],
                        sources[at / WIDTH] < 0 ? 0 : inputs[sources[at / WIDTH] * WIDTH + at % WIDTH], 0);
}

// The first sequence saves a snapshot after its second row, and the second has two of its three drafts accepted.
static void check_shift(Rig *rig) {
    enum { SNAPSHOT = 2, DRAFTS = ROWS - FIRST_ROWS - 1 };
    const float *inputs = rig_random(rig, COUNT, 0, 1);
    ShiftOp op = {rig_upload(rig, inputs, COUNT), WIDTH, rig_output(rig, (size_t)3 * WIDTH),
                  .journals = {rig_output(rig, (size_t)2 * DRAFTS * WIDTH), DRAFTS}};
    Cursor first = {0, ZEROS, NO_STATE, .write_state = 1}, second = {0, ZEROS, NO_STATE, 0, .journal = 1};
    rig_subject(rig, "shift, rows of %d", WIDTH);
    begin_two_spans(rig, &first, &second);
    step_mark_drafts(rig->step, &second, DRAFTS);
    rig->step->rows[1].save_state = SNAPSHOT;
    expect_shifted(rig, op, inputs, (int[]){-1, 0, 1, 2, 3, -1, 5, 6, 7});

    Cursor readers[] = {first, second, second, {2, ZEROS, SNAPSHOT, .write_state = SNAPSHOT}};
    cursor_accept(&readers[2], 2);
    step_clear(rig->step);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        step_add_span(rig->step, &readers[i], ZEROS, 1);
    op.input = NULL;
    for (int twice = 0; twice < 2; twice++) // since reading must leave everything as it is
        expect_shifted(rig, op, inputs, (int[]){4, 5, 7, 1});
}

static void check_convolve(Rig *rig, int side) {
    enum { GROUPS = WIDTH / GROUP, BASE = 2 * TAPS * WIDTH, WEIGHTS = ROWS * 2 * TAPS * GROUPS };
    const float *inputs = rig_random(rig, COUNT, 0, 1), *before = rig_random(rig, COUNT, 0, 1);
    const float *base = rig_random(rig, BASE, 0, 1), *weights = rig_random(rig, WEIGHTS, 0, 1);
    ConvolveOp op = {.width = WIDTH, .taps = TAPS, .group = GROUP, .side = side, .adds = side};
    op.input = rig_upload(rig, inputs, COUNT);
    op.base = rig_upload(rig, base, BASE);
    op.weights = rig_upload(rig, weights, WEIGHTS);
    op.output = rig_output(rig, COUNT);
    if (op.adds)
        rig->device->write(rig->device, op.output, 0, before, sizeof *before * COUNT);
    rig_subject(rig, "convolve, side %d, %d rows of %d", side, ROWS, WIDTH);
    begin_two_spans(rig, &(Cursor){.pages = ZEROS}, &(Cursor){.pages = ZEROS});
    rig_begin(rig);
    rig_queue(rig, (Op){OP_CONVOLVE, .convolve = op});
    const float *got = rig_result(rig, op.output, COUNT);
    for (int at = 0; at < COUNT; at++) {
        const int row = at / WIDTH, column = at % WIDTH;
        double want = op.adds ? before[at] : 0;
        for (int tap = 0; tap < TAPS && row - tap >= (row < FIRST_ROWS ? 0 : FIRST_ROWS); tap++)
            want += ((double)base[(side * TAPS + tap) * WIDTH + column] +
                     weights[((row * 2 + side) * TAPS + tap) * GROUPS + column / GROUP]) *
                    inputs[at - tap * WIDTH];
        rig_expect_near(rig, (size_t)at, WIDTH, got[at], want, FLOAT_ERROR);
    }
}

void check_drafting_ops(Rig *rig) {
    rig_open(rig, (DeviceLimits){.output_rows = 4, .pages = 4});
    check_shift(rig);
    check_convolve(rig, 0);
    check_convolve(rig, 1);
}
