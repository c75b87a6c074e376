// The matmul and gather ops against plain sums.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "device/check/ops.h"
#include "device/check/reference.h"
#include "quant/layout.h"
#include "quant/noise.h"

static const double FLOAT_ERROR = 2e-6;      // of the sum of the terms' magnitudes
static const double ACTIVATION_ERROR = 5e-7; // of its argument: a few roundings of a factor up to 1
static const float EPSILON = 0.25f;          // large enough to show if it is left out

enum { FULL_ROWS = 579, FULL_COLUMNS = 12544 };

// A GPU has tiles of 16 rows, and blocks of 64, 128 and 256; panels of 16 outputs, and blocks of 64 and 128; and takes
// 24 groups of 256 columns in a round. The CPU has tiles of 4 rows and up to 32 outputs, and blocks of 256 rows.
static const struct {
    int rows, outputs, columns;
} SIZES[] = {
    {1, 1, 1},     {1, 131, 800},  {2, 33, 255},  {3, 31, 257},   {4, 32, 256},   {5, 17, 64},
    {7, 65, 96},   {8, 16, 512},   {9, 7, 288},   {13, 9, 33},    {15, 15, 256},  {16, 128, 256},
    {17, 17, 288}, {33, 32, 255},  {63, 127, 32}, {64, 128, 256}, {65, 129, 257}, {1, 17, 6144},
    {3, 17, 6145}, {16, 3, 12544}, {17, 3, 6400}, {259, 3, 32},   {512, 2, 32},   {FULL_ROWS, 2, 32},
};

float *exact_inputs(Rig *rig, int rows, int columns) {
    float *values = rig_allocate(rig, sizeof *values * rows * columns);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < columns; i++) {
            const int code = i % STRIP_COLUMNS == row % STRIP_COLUMNS ? -127 : noise_below(&rig->seed, 255) - 127;
            values[row * columns + i] = ldexpf((float)code, (row + i / GROUP_COLUMNS) % 3 - 10);
        }
    return values;
}

static const char *const ACTIVATIONS[ACTIVATION_COUNT] = {"", " with SiLU", " with tanh-GELU", " with erf-GELU"};

typedef struct {
    double value, error;
} Sum;

// `index` is into [rows, outputs].
static Sum plain_sum(const Weights *weights, const float *inputs, int index) {
    const float *input = inputs + index / weights->outputs * weights->columns;
    const float *values = weights->values + index % weights->outputs * weights->columns;
    Sum sum = {0};
    for (int i = 0; i < weights->columns; i++) {
        const double term = (double)values[i] * input[i];
        sum.value += term;
        sum.error += FLOAT_ERROR * fabs(term);
    }
    return sum;
}

static void name_product(Rig *rig, const char *variant, const Weights *weights, int rows) {
    rig_subject(rig, "matmul%s, %s, %d rows, %d outputs, %d columns", variant, weight_type_info(weights->type)->name,
                rows, weights->outputs, weights->columns);
}

static void expect_product(Rig *rig, const Weights *weights, const float *inputs, int rows, const float *got) {
    for (int i = 0; i < rows * weights->outputs; i++) {
        const Sum want = plain_sum(weights, inputs, i);
        rig_expect_near(rig, (size_t)i, weights->outputs, got[i], want.value, want.error);
    }
}

// Rounding an input to one of 255 levels is noise with a variance of step² / 12. The 16-bit floats round less.
void expect_rounded_product(Rig *rig, const Weights *weights, const float *inputs, int rows, const float *got,
                            double deviations) {
    const int outputs = weights->outputs, columns = weights->columns;
    for (int output = 0; output < outputs; output++) {
        double squares = 0;
        for (int i = 0; i < columns; i++)
            squares += (double)weights->values[output * columns + i] * weights->values[output * columns + i];
        for (int row = 0, at = output; row < rows; row++, at += outputs) {
            float peak = 0;
            for (int i = 0; i < columns; i++)
                peak = MAX(peak, fabsf(inputs[row * columns + i]));
            rig_expect_near(rig, (size_t)at, outputs, got[at], plain_sum(weights, inputs, at).value,
                            deviations * peak / 127 * sqrt(squares / 12));
        }
    }
}

static void run_ops(Rig *rig, const MatmulOp *ops, size_t count, int rows) {
    rig_plain_step(rig, rows);
    rig_begin(rig);
    for (size_t i = 0; i < count; i++)
        rig_queue(rig, (Op){OP_MATMUL, .matmul = ops[i]});
    rig_finish(rig, NULL, 0);
}

// Gives `op` its input and its one output.
static const float *run_op(Rig *rig, MatmulOp op, const Weights *shape, const float *inputs, int rows) {
    op.input = rig_upload(rig, inputs, (size_t)rows * shape->columns);
    op.products[0].output = rig_output(rig, (size_t)rows * shape->outputs);
    run_ops(rig, &op, 1, rows);
    return rig_read(rig, op.products[0].output, (size_t)rows * shape->outputs);
}

static const float *multiply(Rig *rig, const Weights *weights, const float *inputs, int rows, const float *norm) {
    name_product(rig, norm ? " with a norm" : "", weights, rows);
    const MatmulOp op = {.norm = rig_upload(rig, norm, (size_t)weights->columns),
                         .epsilon = EPSILON,
                         .products = {{.weights = rig_matrix(rig, weights)}}};
    return run_op(rig, op, weights, inputs, rows);
}

static void check_size(Rig *rig, WeightType type, int rows, int outputs, int columns) {
    const Weights weights = rig_weights(rig, type, outputs, columns, RANDOM_BYTES);
    const float *inputs = exact_inputs(rig, rows, weights.columns);
    expect_product(rig, &weights, inputs, rows, multiply(rig, &weights, inputs, rows, NULL));
}

// The largest codes times the largest inputs are what would overflow a 16-bit sum.
void check_matmul_extremes(Rig *rig, WeightType type) {
    static const int BYTES[] = {0x00, 0x7f, 0x80, 0xff}, ROWS[] = {2, 6, 66};
    float inputs[66 * GROUP_COLUMNS];
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = i / GROUP_COLUMNS % 2 ? 127 : -127;
    for (size_t i = 0; i < COUNT_OF(BYTES); i++) {
        const Weights weights = rig_weights(rig, type, 2, GROUP_COLUMNS, BYTES[i]);
        for (size_t j = 0; j < COUNT_OF(ROWS); j++)
            expect_product(rig, &weights, inputs, ROWS[j], multiply(rig, &weights, inputs, ROWS[j], NULL));
    }
}

// Activations far outside f16's range, on either side.
static void check_input_range(Rig *rig, WeightType type) {
    const Weights weights = rig_weights(rig, type, 3, GROUP_COLUMNS, RANDOM_BYTES);
    float *inputs = exact_inputs(rig, 2, GROUP_COLUMNS);
    for (int i = 0; i < 2 * GROUP_COLUMNS; i++)
        inputs[i] = ldexpf(inputs[i], i < GROUP_COLUMNS ? 30 : -30);
    expect_product(rig, &weights, inputs, 2, multiply(rig, &weights, inputs, 2, NULL));
}

static void check_norm(Rig *rig, WeightType type) {
    enum { COLUMNS = 512 };
    const Weights weights = rig_weights(rig, type, 20, COLUMNS, RANDOM_BYTES);
    float *input = rig_random(rig, COLUMNS, 0.5f, 3);
    const float *norm = rig_random(rig, COLUMNS, 1, 0.5f), *got = multiply(rig, &weights, input, 1, norm);
    double normalized[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        normalized[i] = input[i];
    reference_norm(normalized, norm, COLUMNS, EPSILON, normalized);
    for (int i = 0; i < COLUMNS; i++)
        input[i] = (float)normalized[i];
    expect_rounded_product(rig, &weights, input, 1, got, 5);
}

// Two matrices of one shape, their input, and each one's plain products.
typedef struct {
    int rows;
    Weights weights[2];
    const DeviceMatrix *matrices[2];
    const DeviceBuffer *input;
    Sum *sums[2];
} Pair;

enum { PAIR_OUTPUTS = 37, PAIR_COLUMNS = 512 };

static Pair make_pair(Rig *rig, WeightType first_type, WeightType second_type, int rows) {
    const float *inputs = exact_inputs(rig, rows, PAIR_COLUMNS);
    Pair pair = {rows, .input = rig_upload(rig, inputs, (size_t)rows * PAIR_COLUMNS)};
    for (int i = 0; i < 2; i++) {
        pair.weights[i] = rig_weights(rig, i ? second_type : first_type, PAIR_OUTPUTS, PAIR_COLUMNS, RANDOM_BYTES);
        pair.matrices[i] = rig_matrix(rig, &pair.weights[i]);
        pair.sums[i] = rig_allocate(rig, sizeof(Sum) * rows * PAIR_OUTPUTS);
        for (int at = 0; at < rows * PAIR_OUTPUTS; at++)
            pair.sums[i][at] = plain_sum(&pair.weights[i], inputs, at);
    }
    return pair;
}

// A product plus an addend, which may be NULL, and the rounding of that sum.
static Sum plus(Sum sum, const float *addends, size_t index) {
    return addends ? (Sum){sum.value + addends[index], sum.error + FLOAT_ERROR} : sum;
}

// Storing and adding are tried with the second product beside the first, and with no bias of its own.
static void check_epilogue(Rig *rig, const Pair *pair, Epilogue epilogue, Activation activation, bool biased) {
    static const char *const EPILOGUES[] = {"", " that adds", " that gates"};
    const size_t count = (size_t)pair->rows * PAIR_OUTPUTS;
    const bool gates = epilogue == EPILOGUE_GATED;
    const float *before = epilogue == EPILOGUE_ADD ? rig_random(rig, count, 0, 1) : NULL, *biases[2];
    MatmulOp op = {pair->input, .epilogue = epilogue, .activation = activation};
    for (int i = 0; i < 2; i++) {
        biases[i] = biased && (i == 0 || gates) ? rig_random(rig, PAIR_OUTPUTS, 0, 1) : NULL;
        op.products[i] = (Product){pair->matrices[i], i && gates ? NULL : rig_output(rig, count),
                                   rig_upload(rig, biases[i], PAIR_OUTPUTS)};
        if (before)
            rig->device->write(rig->device, op.products[i].output, 0, before, sizeof *before * count);
    }
    char variant[64];
    snprintf(variant, sizeof variant, "%s%s%s", EPILOGUES[epilogue], ACTIVATIONS[activation],
             biased ? " after a bias" : "");
    name_product(rig, variant, &pair->weights[0], pair->rows);
    run_ops(rig, &op, 1, pair->rows);
    for (int i = 0; i < (gates ? 1 : 2); i++) {
        name_product(rig, variant, &pair->weights[i], pair->rows);
        const float *got = rig_read(rig, op.products[i].output, count);
        for (size_t at = 0; at < count; at++) {
            const Sum a = plus(plus(pair->sums[i][at], biases[i], at % PAIR_OUTPUTS), before, at);
            const Sum b = gates ? plus(pair->sums[1][at], biases[1], at % PAIR_OUTPUTS) : (Sum){1, 0};
            rig_expect_near(rig, at, PAIR_OUTPUTS, got[at], reference_activation(activation, a.value) * b.value,
                            fabs(a.value) * b.error + fabs(b.value) * a.error);
        }
    }
}

static void check_epilogues(Rig *rig, WeightType type, WeightType second_type, int rows, uint32_t activations) {
    const Pair pair = make_pair(rig, type, second_type, rows);
    check_epilogue(rig, &pair, EPILOGUE_STORE, ACTIVATION_NONE, true);
    check_epilogue(rig, &pair, EPILOGUE_ADD, ACTIVATION_NONE, true);
    for (Activation activation = ACTIVATION_SILU; activation < ACTIVATION_COUNT; activation++)
        if (activations >> activation & 1) {
            check_epilogue(rig, &pair, EPILOGUE_STORE, activation, true);
            check_epilogue(rig, &pair, EPILOGUE_GATED, activation, false);
        }
}

// An identity matrix hands each activation values from all over its range, where it must be accurate and finite.
static void check_activation_range(Rig *rig, Activation activation) {
    enum { ROWS = 64, COUNT = ROWS * STRIP_COLUMNS };
    float identity[STRIP_COLUMNS * STRIP_COLUMNS] = {0}, inputs[COUNT];
    for (int i = 0; i < STRIP_COLUMNS; i++)
        identity[i * STRIP_COLUMNS + i] = 1;
    for (int i = 0; i < COUNT; i++)
        inputs[i] = i < STRIP_COLUMNS ? ldexpf(i % 2 ? -1 : 1, 2 * i) : (float)(2 * i - COUNT) * 0.00501f;
    const Weights weights = {WEIGHT_F32, STRIP_COLUMNS, STRIP_COLUMNS, (const uint8_t *)identity, identity};
    rig_subject(rig, "matmul%s, over all of its range", ACTIVATIONS[activation]);
    const MatmulOp op = {.activation = activation, .products = {{.weights = rig_matrix(rig, &weights)}}};
    const float *got = run_op(rig, op, &weights, inputs, ROWS);
    for (size_t i = 0; i < COUNT; i++)
        rig_expect_near(rig, i, STRIP_COLUMNS, got[i], reference_activation(activation, inputs[i]),
                        ACTIVATION_ERROR * fabsf(inputs[i]));
}

// Rounding must not turn a damaged row into plausible numbers, nor let it reach its neighbours.
static void check_not_finite(Rig *rig, WeightType type, int rows) {
    const Weights weights = rig_weights(rig, type, 1, GROUP_COLUMNS, RANDOM_BYTES);
    float *inputs = exact_inputs(rig, rows, GROUP_COLUMNS);
    const int sound = rows - 2;
    inputs[sound * GROUP_COLUMNS + 77] = NAN;
    inputs[(sound + 1) * GROUP_COLUMNS + 200] = INFINITY;
    const float *got = multiply(rig, &weights, inputs, rows, NULL);
    expect_product(rig, &weights, inputs, sound, got);
    for (int row = sound; row < rows; row++)
        if (isfinite(got[row]))
            rig_mismatch(rig, "row %d: got %.9g from an input that is not finite", row, got[row]);
}

// A shortlist must give the very bits of the whole product.
static void check_shortlist_rows(Rig *rig, WeightType type, int rows) {
    static const int32_t RUNS[] = {4, 0, 3};
    enum { OUTPUTS = 5 * SHORTLIST_RUN, LISTED = COUNT_OF(RUNS) * SHORTLIST_RUN, COLUMNS = 256 };
    const Weights weights = rig_weights(rig, type, OUTPUTS, COLUMNS, RANDOM_BYTES);
    const DeviceMatrix *matrix = rig_matrix(rig, &weights);
    const DeviceBuffer *input = rig_upload(rig, rig_random(rig, (size_t)rows * COLUMNS, 0, 1), (size_t)rows * COLUMNS);
    DeviceBuffer *whole = rig_output(rig, (size_t)rows * OUTPUTS), *listed = rig_output(rig, (size_t)rows * LISTED);
    DeviceBuffer *runs = rig_output(rig, COUNT_OF(RUNS));
    rig->device->write(rig->device, runs, 0, RUNS, sizeof RUNS);
    rig_subject(rig, "matmul of a shortlist, %s, %d rows", weight_type_info(type)->name, rows);
    const MatmulOp ops[] = {
        {input, .products = {{matrix, whole, NULL}}},
        {input, .products = {{matrix, listed, NULL}}, .shortlist = runs, .shortlist_runs = COUNT_OF(RUNS)},
    };
    run_ops(rig, ops, COUNT_OF(ops), rows);
    const float *want = rig_read(rig, whole, (size_t)rows * OUTPUTS),
                *got = rig_read(rig, listed, (size_t)rows * LISTED);
    for (int at = 0; at < rows * LISTED; at++)
        rig_expect_near(
            rig, (size_t)at, LISTED, got[at],
            want[at / LISTED * OUTPUTS + RUNS[at % LISTED / SHORTLIST_RUN] * SHORTLIST_RUN + at % SHORTLIST_RUN], 0);
}

void check_shortlist(Rig *rig, WeightType type) {
    check_shortlist_rows(rig, type, 3);
    check_shortlist_rows(rig, type, 67);
}

// Runs `rows` rows together, and then the last few alone for each count, which moves them to other places in a tile.
static void check_row_independence(Rig *rig, WeightType type, Activation gate, int rows, const int *counts) {
    const Weights weights = rig_weights(rig, type, 33, 544, RANDOM_BYTES);
    const Weights second = rig_weights(rig, type, 33, 544, RANDOM_BYTES);
    const float *inputs = rig_random(rig, (size_t)rows * weights.columns, 0, 1);
    MatmulOp op = {.products = {{.weights = rig_matrix(rig, &weights)}}};
    if (gate != ACTIVATION_NONE) {
        op.norm = rig_upload(rig, rig_random(rig, (size_t)weights.columns, 1, 0.5f), (size_t)weights.columns);
        op.epsilon = EPSILON;
        op.epilogue = EPILOGUE_GATED;
        op.activation = gate;
        op.products[1].weights = rig_matrix(rig, &second);
    }
    name_product(rig, gate != ACTIVATION_NONE ? " with a norm and a gate" : "", &weights, rows);
    const float *together = run_op(rig, op, &weights, inputs, rows);
    for (; *counts; counts++) {
        const int first = rows - *counts;
        char how[64];
        snprintf(how, sizeof how, "the last %d rows differ when alone", *counts);
        rig_expect_same(rig, how, run_op(rig, op, &weights, inputs + first * weights.columns, *counts),
                        together + first * weights.outputs, *counts, weights.outputs);
    }
}

void check_matmul_briefly(Rig *rig, WeightType type, uint32_t activations) {
    check_epilogues(rig, type, type, 3, activations);
    check_epilogues(rig, type, type, 18, activations);
    check_norm(rig, type);
    check_row_independence(rig, type, ACTIVATION_NONE, 66, (const int[]){1, 15, 18, 0});
}

void check_matmul_fully(Rig *rig, WeightType type) {
    rig_open(rig, (DeviceLimits){.rows = FULL_ROWS, .columns = FULL_COLUMNS});
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        check_size(rig, type, SIZES[i].rows, SIZES[i].outputs, SIZES[i].columns);
    check_matmul_extremes(rig, type);
    check_input_range(rig, type);
    check_norm(rig, type);
    for (int rows = 6; rows <= 70; rows += 32) {
        check_epilogues(rig, type, WEIGHT_Q6_K, rows, 1U << (ACTIVATION_SILU + (type + rows) % 3));
        check_not_finite(rig, type, rows);
    }
    check_epilogues(rig, type, type, 70, 1U << (ACTIVATION_SILU + type % 3));
    check_embedding(rig, type);
    check_shortlist(rig, type);
    check_row_independence(rig, type, ACTIVATION_NONE, 70,
                           (const int[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 65, 0});
    check_row_independence(rig, type, ACTIVATION_SILU, 21, (const int[]){1, 16, 17, 0});
}

void check_activations(Rig *rig) {
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    const Pair few = make_pair(rig, WEIGHT_Q8_0, WEIGHT_F16, 3), many = make_pair(rig, WEIGHT_F16, WEIGHT_Q8_0, 66);
    for (Activation activation = ACTIVATION_SILU; activation < ACTIVATION_COUNT; activation++) {
        check_activation_range(rig, activation);
        check_epilogue(rig, &few, EPILOGUE_GATED, activation, true);
        check_epilogue(rig, &many, EPILOGUE_GATED, activation, true);
        check_row_independence(rig, WEIGHT_Q8_0, activation, 66, (const int[]){1, 16, 17, 0});
    }
}

// The other palettes share their kernels with types that are checked at every size, and bring only their decoders and
// palettes.
void check_other_palettes(Rig *rig) {
    static const WeightType TYPES[] = {WEIGHT_IQ1_S, WEIGHT_IQ1_M,   WEIGHT_IQ2_XXS, WEIGHT_IQ2_XS,
                                       WEIGHT_IQ2_S, WEIGHT_IQ3_XXS, WEIGHT_IQ3_S,   WEIGHT_MXFP4};
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        check_size(rig, TYPES[i], 1, 33, 288);
        check_size(rig, TYPES[i], 66, 17, 288);
        check_matmul_extremes(rig, TYPES[i]);
        check_embedding(rig, TYPES[i]);
        check_row_independence(rig, TYPES[i], ACTIVATION_NONE, 18, (const int[]){1, 0});
    }
}

static void check_products_together(Rig *rig, const WeightType types[MAX_PRODUCTS], int count, int rows) {
    static const int OUTPUTS[MAX_PRODUCTS] = {130, 48, 5, 17};
    const float *inputs = exact_inputs(rig, rows, BRIEF_COLUMNS);
    MatmulOp op = {.input = rig_upload(rig, inputs, (size_t)rows * BRIEF_COLUMNS)};
    Weights weights[MAX_PRODUCTS];
    for (int i = 0; i < count; i++) {
        weights[i] = rig_weights(rig, types[i], OUTPUTS[i], BRIEF_COLUMNS, RANDOM_BYTES);
        op.products[i] = (Product){rig_matrix(rig, &weights[i]), rig_output(rig, (size_t)rows * OUTPUTS[i]), NULL};
    }
    rig_subject(rig, "matmul of %d products, %d rows", count, rows);
    run_ops(rig, &op, 1, rows);
    for (int i = 0; i < count; i++) {
        name_product(rig, " among others", &weights[i], rows);
        expect_product(rig, &weights[i], inputs, rows, rig_read(rig, op.products[i].output, (size_t)rows * OUTPUTS[i]));
    }
}

// As a layer does: x is read, added to and read again, and the second reading must see the sum.
static void check_changed_input(Rig *rig, int rows) {
    const size_t count = (size_t)rows * GROUP_COLUMNS;
    const Weights weights = rig_weights(rig, WEIGHT_Q8_0, GROUP_COLUMNS, GROUP_COLUMNS, RANDOM_BYTES);
    const DeviceMatrix *matrix = rig_matrix(rig, &weights);
    DeviceBuffer *x = rig_output(rig, count), *before = rig_output(rig, count), *after = rig_output(rig, count);
    rig->device->write(rig->device, x, 0, rig_random(rig, count, 0, 1), sizeof(float) * count);
    const MatmulOp ops[] = {
        {x, .products = {{matrix, before, NULL}}},
        {before, .epilogue = EPILOGUE_ADD, .products = {{matrix, x, NULL}}},
        {x, .products = {{matrix, after, NULL}}},
    };
    name_product(rig, " of an earlier one's sum", &weights, rows);
    run_ops(rig, ops, COUNT_OF(ops), rows);
    expect_rounded_product(rig, &weights, rig_read(rig, x, count), rows, rig_read(rig, after, count), 6);
}

void check_mixed_products(Rig *rig) {
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    for (int rows = 3; rows <= 65; rows += 31) {
        check_products_together(rig, (WeightType[]){WEIGHT_Q4_K, WEIGHT_Q8_0, WEIGHT_F16, WEIGHT_BF16}, 4, rows);
        check_products_together(rig, (WeightType[]){WEIGHT_Q5_K, WEIGHT_Q4_K, WEIGHT_F32, WEIGHT_F32}, 4, rows);
        check_products_together(rig, (WeightType[]){WEIGHT_Q4_0, WEIGHT_Q6_K, WEIGHT_Q5_1, 0}, 3, rows);
        check_products_together(rig, (WeightType[]){WEIGHT_IQ2_S, WEIGHT_Q3_K, WEIGHT_MXFP4, WEIGHT_IQ4_NL}, 4, rows);
        check_changed_input(rig, rows);
    }
}

void check_output_rows(Rig *rig) {
    enum { ROWS = 40, OUTPUTS = 19, COLUMNS = 288 };
    static const int OUTPUT_ROWS[] = {0, 1, 16, 17};
    rig_open(rig, (DeviceLimits){.columns = COLUMNS, .output_rows = 17, .vocabulary = OUTPUTS});
    const Weights weights = rig_weights(rig, WEIGHT_Q8_0, OUTPUTS, COLUMNS, RANDOM_BYTES);
    const DeviceMatrix *matrix = rig_matrix(rig, &weights);
    const float *inputs = exact_inputs(rig, ROWS, COLUMNS);
    const DeviceBuffer *input = rig_upload(rig, inputs, (size_t)ROWS * COLUMNS);
    for (size_t i = 0; i < COUNT_OF(OUTPUT_ROWS); i++) {
        const size_t output_rows = (size_t)OUTPUT_ROWS[i];
        DeviceBuffer *gathered_rows = rig_output(rig, output_rows * COLUMNS),
                     *output = rig_output(rig, output_rows * OUTPUTS);
        float *logits = rig_allocate(rig, sizeof *logits * output_rows * OUTPUTS);
        rig_plain_step(rig, ROWS);
        for (int output_row = 0; output_row < OUTPUT_ROWS[i]; output_row++)
            step_add_output(rig->step, 2 * output_row + 5);
        rig_subject(rig, "gather_picks, %zu of %d rows, %d columns", output_rows, ROWS, COLUMNS);
        rig_begin(rig);
        rig_queue(rig, (Op){OP_GATHER, .gather = {input, COLUMNS, gathered_rows}});
        rig_queue(rig, (Op){OP_MATMUL,
                            .matmul = {gathered_rows, .output_rows_only = true, .products = {{matrix, output, NULL}}}});
        memcpy(logits, rig_finish(rig, output, sizeof *logits * output_rows * OUTPUTS),
               sizeof *logits * output_rows * OUTPUTS);

        const float *gathered = rig_read(rig, gathered_rows, output_rows * COLUMNS);
        for (size_t at = 0; at < output_rows * COLUMNS; at++)
            rig_expect_near(rig, at, COLUMNS, gathered[at],
                            inputs[rig->step->output_rows[at / COLUMNS] * COLUMNS + at % COLUMNS], 0);
        name_product(rig, " of output rows", &weights, OUTPUT_ROWS[i]);
        expect_product(rig, &weights, gathered, OUTPUT_ROWS[i], logits);
        rig_expect_same(rig, "reading differs from waiting", rig_read(rig, output, output_rows * OUTPUTS), logits,
                        OUTPUT_ROWS[i], OUTPUTS);
    }
}
