// The embed and norm ops against their formulas.
#include <math.h>

#include "device/check/ops.h"
#include "device/check/reference.h"

static const double FLOAT_ERROR = 2e-6; // of results up to a few, from a few roundings
static const float EPSILON = 0.25f;     // large enough to show if it is left out

// A token's row is looked up exactly, and then a position's is added with every option.
void check_embedding(Rig *rig, WeightType type) {
    enum { TOKENS = 35 };
    const float scale = 1.5f;
    const Weights weights = rig_weights(rig, type, TOKENS, 300, RANDOM_BYTES);
    const int columns = weights.columns;
    const size_t count = (size_t)TOKENS * columns;
    const float *bias = rig_random(rig, (size_t)columns, 0, 1);
    float *values = rig_allocate(rig, sizeof *values * count); // which are never folded
    weights_to_floats(type, weights.blocks, count, values);
    EmbedOp op = {rig_matrix(rig, &weights), .output = rig_output(rig, count)};
    rig_subject(rig, "embed, %s, %d tokens, %d columns", weight_type_info(type)->name, TOKENS, columns);
    rig_plain_step(rig, TOKENS);
    for (int row = 0; row < TOKENS; row++)
        rig->step->rows[row].token = row * 11 % TOKENS;
    rig_begin(rig);
    rig_queue(rig, (Op){OP_EMBED, .embed = op});
    const float *by_token = rig_result(rig, op.output, count);
    for (size_t i = 0; i < count; i++)
        rig_expect_near(rig, i, columns, by_token[i],
                        values[rig->step->rows[i / columns].token * columns + i % columns], 0);

    op.by_position = op.adds = true;
    op.scale = scale;
    op.bias = rig_upload(rig, bias, (size_t)columns);
    rig_subject(rig, "embed by position, %s, %d columns", weight_type_info(type)->name, columns);
    rig_queue(rig, (Op){OP_EMBED, .embed = op});
    const float *got = rig_result(rig, op.output, count);
    for (size_t i = 0; i < count; i++) {
        const double scaled = (double)scale * values[i];
        rig_expect_near(rig, i, columns, got[i], by_token[i] + scaled + bias[i % columns],
                        FLOAT_ERROR * (1 + fabs(scaled) + fabsf(by_token[i])));
    }
}

enum { NORM_ROWS = 5 };

typedef struct {
    bool weighted, centres, biased, adds, in_place;
    float scale;
    int margin; // columns of the output on each side of the op's own
} NormCase;

// A NormOp's arrays on the host. `before` is what its output holds at first.
typedef struct {
    NormCase form;
    int width, output_width;
    const float *inputs, *weights, *bias, *before;
} Norm;

// Runs the rows from `first` on, as the output rows of a longer step unless they are all of them.
static const float *run_norm(Rig *rig, const Norm *norm, int first) {
    const int rows = NORM_ROWS - first;
    const size_t count = (size_t)rows * norm->output_width;
    DeviceBuffer *output = rig_output(rig, count);
    rig->device->write(rig->device, output, 0, norm->before + first * norm->output_width, sizeof(float) * count);
    const NormOp op = {
        .input = norm->form.in_place ? output
                                     : rig_upload(rig, norm->inputs + first * norm->width, (size_t)rows * norm->width),
        .output_rows_only = first > 0,
        .width = norm->width,
        .weights = rig_upload(rig, norm->weights, (size_t)norm->width),
        .bias = rig_upload(rig, norm->bias, (size_t)norm->width),
        .centres = norm->form.centres,
        .epsilon = EPSILON,
        .scale = norm->form.scale,
        .adds = norm->form.adds,
        .output = output,
        .output_width = norm->form.margin ? norm->output_width : 0,
        .first_column = norm->form.margin,
    };
    rig_plain_step(rig, NORM_ROWS);
    for (int row = first; op.output_rows_only && row < NORM_ROWS; row++)
        step_add_output(rig->step, row);
    rig_begin(rig);
    rig_queue(rig, (Op){OP_NORM, .norm = op});
    return rig_result(rig, output, count);
}

static void expect_norm_row(Rig *rig, const Norm *norm, int row, const float *got) {
    const NormCase *form = &norm->form;
    double *values = rig_allocate(rig, sizeof *values * norm->width);
    for (int i = 0; i < norm->width; i++)
        values[i] = norm->inputs[row * norm->width + i];
    if (form->centres)
        reference_centre(values, norm->width);
    if (form->weighted)
        reference_norm(values, norm->weights, norm->width, EPSILON, values);
    for (int i = -form->margin, at = row * norm->output_width; i < norm->width + form->margin; i++, at++) {
        const bool own = i >= 0 && i < norm->width;
        const double value =
            own ? values[i] * (form->scale != 0 ? form->scale : 1) + (norm->bias ? norm->bias[i] : 0) : 0;
        rig_expect_near(rig, (size_t)at, norm->output_width, got[at],
                        value + (own && !form->adds ? 0 : norm->before[at]), own ? FLOAT_ERROR : 0);
    }
}

void check_norms(Rig *rig, int width) {
    static const NormCase CASES[] = {
        {.scale = 3, .margin = 7},
        {.weighted = true, .margin = 7},
        {.weighted = true, .adds = true, .scale = 0.5f},
        {.weighted = true, .centres = true, .biased = true, .in_place = true},
        {.weighted = true, .centres = true, .biased = true, .adds = true, .in_place = true},
    };
    rig_open(rig, (DeviceLimits){.columns = width, .output_rows = NORM_ROWS});
    for (const NormCase *form = CASES; form < CASES + COUNT_OF(CASES); form++) {
        Norm norm = {*form, width, .output_width = width + 2 * form->margin};
        norm.inputs = rig_random(rig, (size_t)NORM_ROWS * width, 0.5f, 1);
        norm.weights = form->weighted ? rig_random(rig, (size_t)width, 1, 0.5f) : NULL;
        norm.bias = form->biased ? rig_random(rig, (size_t)width, 0, 1) : NULL;
        norm.before = form->in_place ? norm.inputs : rig_random(rig, (size_t)NORM_ROWS * norm.output_width, 0, 1);
        rig_subject(rig, "%s%s, %d rows of %d",
                    form->centres    ? "LayerNorm"
                    : form->weighted ? "RMSNorm"
                                     : "scaled copy",
                    form->adds ? " that adds" : "", NORM_ROWS, width);
        const float *all = run_norm(rig, &norm, 0);
        for (int row = 0; row < NORM_ROWS; row++)
            expect_norm_row(rig, &norm, row, all);
        rig_expect_same(rig, "rows differ when alone", run_norm(rig, &norm, 3), all + 3 * norm.output_width,
                        NORM_ROWS - 3, norm.output_width);
    }
}
