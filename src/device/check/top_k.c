// The top-k op against the reference.
#include <math.h>
#include <string.h>

#include "device/check/ops.h"
#include "device/check/reference.h"
#include "quant/noise.h"

// Logits reach 16, where a float's step is 2e-6: a few of those, for scaling them, for exp and log, and for the sum.
static const double TOTAL_ERROR = 1e-5;

// Each output row of a step has one kind of row.
typedef enum { SPREAD, TIED, RISING, SIGNED_ZEROS, WITH_NAN, WITH_INFINITY, WITH_MINUS_INFINITY, ROW_KINDS } RowKind;

static void fill_row(Rig *rig, RowKind kind, int count, float *out) {
    for (int i = 0; i < count; i++) {
        const float noise = noise_float(&rig->seed);
        out[i] = kind == TIED           ? rintf(40 * noise) / 4 - 11
                 : kind == RISING       ? 16 * (float)i / (float)count - 8
                 : kind == SIGNED_ZEROS ? copysignf(0, noise)
                                        : 16 * noise;
    }
    if (kind >= WITH_NAN)
        out[kind == WITH_NAN ? count - 1 : count / 2] = kind == WITH_NAN        ? NAN
                                                        : kind == WITH_INFINITY ? INFINITY
                                                                                : -INFINITY;
}

void expect_top_logits(Rig *rig, int row, const TopLogits *got, const TopLogits *want, bool with_total) {
    if (got->count != want->count)
        rig_mismatch(rig, "row %d: got %d candidates, wanted %d", row, got->count, want->count);
    for (int i = 0; i < want->count; i++)
        if (got->best[i].token != want->best[i].token || got->best[i].score != want->best[i].score)
            rig_mismatch(rig, "row %d, index %d: got token %d at %.9g, wanted token %d at %.9g", row, i,
                         got->best[i].token, got->best[i].score, want->best[i].token, want->best[i].score);
    if (with_total && want->count && !(fabs((double)got->log_total - want->log_total) <= TOTAL_ERROR))
        rig_mismatch(rig, "row %d: got a log total of %.9g, wanted %.9g", row, got->log_total, want->log_total);
}

static TopLogits *run_top_k(Rig *rig, TopKOp op, const float *logits, int output_rows) {
    TopLogits *got = rig_allocate(rig, sizeof *got * output_rows);
    op.logits = rig_upload(rig, logits, (size_t)output_rows * op.width);
    op.output = rig_output(rig, sizeof *got * output_rows / sizeof(float));
    rig_plain_step(rig, output_rows + 1);
    for (int output_row = 0; output_row < output_rows; output_row++)
        step_add_output(rig->step, output_row + 1);
    rig_begin(rig);
    rig_queue(rig, (Op){OP_TOP_K, .top_k = op});
    return memcpy(got, rig_finish(rig, op.output, sizeof *got * output_rows), sizeof *got * output_rows);
}

static void check_top_k(Rig *rig, TopKOp op, int output_rows) {
    float *logits = rig_allocate(rig, sizeof *logits * output_rows * op.width);
    for (int output_row = 0; output_row < output_rows; output_row++) {
        fill_row(rig, (RowKind)output_row, op.count, logits + output_row * op.width);
        for (int i = op.count; i < op.width; i++)
            logits[output_row * op.width + i] = i % 2 ? NAN : 99; // never to be looked at
    }
    rig_open(rig, (DeviceLimits){.output_rows = output_rows, .vocabulary = op.width});
    rig_subject(rig, "top-k, %d rows, the best %d of %d", output_rows, op.wanted, op.count);
    const TopLogits *got = run_top_k(rig, op, logits, output_rows);
    for (int output_row = 0; output_row < output_rows; output_row++) {
        TopLogits want;
        reference_top_k(logits + output_row * op.width, op.count, op.wanted, &want);
        expect_top_logits(rig, output_row, &got[output_row], &want, op.with_totals);
    }
    if (op.with_totals)
        rig_expect_same(rig, "a total differs when alone", &run_top_k(rig, op, logits + TIED * op.width, 1)->log_total,
                        &got[TIED].log_total, 1, 1);
}

void check_top_k_briefly(Rig *rig, int vocabulary) {
    const int width = MIN(vocabulary, 9000); // a GPU takes slices of 4096
    check_top_k(rig, (TopKOp){.width = width, .count = width, .wanted = 20, .with_totals = true}, 2);
}

void check_top_k_fully(Rig *rig) {
    static const struct {
        int width, count, wanted, output_rows;
        bool with_totals;
    } CASES[] = {
        {1, 1, 1, ROW_KINDS, true},
        {9, 5, 40, ROW_KINDS, true},
        {300, 255, MAX_CANDIDATES, ROW_KINDS, false},
        {4096, 4095, 1, ROW_KINDS, false},
        {4096, 4096, 20, ROW_KINDS, true},
        {4101, 4097, MAX_CANDIDATES, ROW_KINDS, true},
        {248320, 248320, 40, 3, true},
        {248320, 248077, MAX_CANDIDATES, 2, false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        check_top_k(rig, (TopKOp){NULL, CASES[i].width, CASES[i].count, CASES[i].wanted, CASES[i].with_totals, NULL},
                    CASES[i].output_rows);
}
