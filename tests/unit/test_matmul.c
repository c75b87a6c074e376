// The matmul and embed ops of every kernel set against plain sums, under, at and over each size of tile.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/half.h"
#include "rig.h"
#include "support/reference.h"

static const WeightType TYPES[] = {WEIGHT_F32,  WEIGHT_F16,  WEIGHT_BF16, WEIGHT_Q4_0, WEIGHT_Q4_1, WEIGHT_Q5_0,
                                   WEIGHT_Q5_1, WEIGHT_Q8_0, WEIGHT_Q4_K, WEIGHT_Q5_K, WEIGHT_Q6_K};
static const double FLOAT_ERROR = 2e-6; // of the sum of the terms' magnitudes
enum { RANDOM_BYTES = -1 };

typedef struct {
    WeightType type;
    int rows, columns;
    float *values;
    const DeviceMatrix *packed;
} Matrix;

static void put_half(uint8_t *at, uint16_t half) {
    memcpy(at, &half, sizeof half);
}

// Any bytes are a valid block once its f16 fields are sane.
static void fill_block(WeightType type, uint64_t *seed, int byte, uint8_t *block) {
    const float value = random_float(seed);
    for (int i = 0; i < weight_type_info(type)->block_bytes; i++)
        block[i] = (uint8_t)(byte == RANDOM_BYTES ? random_below(seed, 256) : byte);
    if (type == WEIGHT_F32)
        memcpy(block, &value, sizeof value);
    else if (type == WEIGHT_F16 || type == WEIGHT_BF16)
        put_half(block, type == WEIGHT_F16 ? float_to_f16(value) : float_to_bf16(value));
    else
        put_half(block + (type == WEIGHT_Q6_K ? 208 : 0), float_to_f16(value / 256));
    if (type == WEIGHT_Q4_1 || type == WEIGHT_Q5_1 || type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        put_half(block + 2, float_to_f16(random_float(seed) / 256));
}

// The columns are rounded up to whole blocks.
static Matrix new_matrix(Rig *rig, uint64_t *seed, WeightType type, int rows, int columns, int byte) {
    const WeightTypeInfo *info = weight_type_info(type);
    columns = ROUND_UP(columns, info->block_weights);
    const size_t count = (size_t)rows * columns, size = weights_size(type, count);
    uint8_t *blocks = malloc(size);
    for (size_t at = 0; at < size; at += info->block_bytes)
        fill_block(type, seed, byte, blocks + at);

    const File file = {.path = "memory", .descriptor = memfd_create("weights", 0), .size = size};
    const Tensor tensor = {.file = &file, .type = type, .rows = rows, .columns = columns};
    Error err;
    assert_int_equal(write(file.descriptor, blocks, size), size);
    Matrix matrix = {type, rows, columns, calloc(count, sizeof(float)),
                     rig->device->new_matrix(rig->device, &tensor, &err)};
    assert_ok(matrix.packed, err);
    weights_to_floats(type, blocks, count, matrix.values);
    close(file.descriptor);
    free(blocks);
    return matrix;
}

// Values that int8 and BF16 hold exactly, so that only float rounding is left and one wrong weight shows.
static float *exact_inputs(uint64_t *seed, int rows, int columns) {
    float *values = calloc((size_t)rows * columns, sizeof *values);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < columns; i++) {
            const int code = i % STRIP_COLUMNS == row % STRIP_COLUMNS ? -127 : random_below(seed, 255) - 127;
            values[row * columns + i] = ldexpf((float)code, (row + i / GROUP_COLUMNS) % 3 - 10);
        }
    return values;
}

typedef struct {
    double value, error;
} Sum;

static Sum plain_sum(const Matrix *matrix, const float *inputs, int row, int output) {
    Sum sum = {0};
    for (int i = 0; i < matrix->columns; i++) {
        const double term = (double)matrix->values[output * matrix->columns + i] * inputs[row * matrix->columns + i];
        sum.value += term;
        sum.error += FLOAT_ERROR * fabs(term);
    }
    return sum;
}

static const float *multiply(Rig *rig, const Matrix *matrix, const float *inputs, int rows, const float *norm) {
    DeviceBuffer *output = rig_poisoned(rig, (size_t)rows * matrix->rows);
    rig_begin(rig, 0, rows);
    rig->device->matmul(rig->device, &(MatmulOp){.input = rig_upload(rig, inputs, (size_t)rows * matrix->columns),
                                                 .norm = rig_upload(rig, norm, (size_t)matrix->columns),
                                                 .epsilon = 0.25f,
                                                 .products = {{matrix->packed, output, NULL}}});
    return rig_read(rig, output, (size_t)rows * matrix->rows);
}

static void check_product(const Rig *rig, const Matrix *matrix, const float *inputs, int rows, const float *got) {
    char what[64];
    snprintf(what, sizeof what, "%d rows by %s [%d, %d]", rows, weight_type_info(matrix->type)->name, matrix->rows,
             matrix->columns);
    for (int i = 0; i < rows * matrix->rows; i++) {
        const Sum want = plain_sum(matrix, inputs, i / matrix->rows, i % matrix->rows);
        assert_near(rig, what, (size_t)i, got[i], want.value, want.error);
    }
}

static void for_each_kernel(void (*check)(Rig *rig, uint64_t *seed, WeightType type)) {
    Rig rig;
    for (int set = 0; rig_open(&rig, set, 2); set++) {
        uint64_t seed = 1;
        for (size_t i = 0; i < COUNT_OF(TYPES); i++)
            check(&rig, &seed, TYPES[i]);
        rig_close(&rig);
    }
}

static void check_sizes(Rig *rig, uint64_t *seed, WeightType type) {
    static const struct {
        int rows, outputs, columns;
    } SIZES[] = {{1, 1, 1},   {1, 131, 800}, {2, 33, 255}, {3, 31, 257}, {4, 32, 256}, {5, 17, 64},
                 {7, 65, 96}, {8, 16, 512},  {9, 7, 288},  {13, 9, 33},  {259, 3, 32}};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        const Matrix matrix = new_matrix(rig, seed, type, SIZES[i].outputs, SIZES[i].columns, RANDOM_BYTES);
        float *inputs = exact_inputs(seed, SIZES[i].rows, matrix.columns);
        check_product(rig, &matrix, inputs, SIZES[i].rows, multiply(rig, &matrix, inputs, SIZES[i].rows, NULL));
        free(inputs);
        free(matrix.values);
    }
}

// The largest codes times the largest inputs are what would overflow a 16-bit sum.
static void check_extremes(Rig *rig, uint64_t *seed, WeightType type) {
    static const int BYTES[] = {0x00, 0x7f, 0x80, 0xff};
    float inputs[6][GROUP_COLUMNS];
    for (int i = 0; i < 6 * GROUP_COLUMNS; i++)
        inputs[i / GROUP_COLUMNS][i % GROUP_COLUMNS] = i / GROUP_COLUMNS % 2 ? 127 : -127;
    for (size_t i = 0; i < COUNT_OF(BYTES); i++) {
        const Matrix matrix = new_matrix(rig, seed, type, 2, GROUP_COLUMNS, BYTES[i]);
        for (int rows = 2; rows <= 6; rows += 4)
            check_product(rig, &matrix, *inputs, rows, multiply(rig, &matrix, *inputs, rows, NULL));
        free(matrix.values);
    }
}

// Rounding an input to one of 255 levels is noise with a variance of step² / 12. Five deviations are allowed.
static void check_rounded_inputs(Rig *rig, uint64_t *seed, WeightType type) {
    enum { COLUMNS = 512, OUTPUTS = 20 };
    const Matrix matrix = new_matrix(rig, seed, type, OUTPUTS, COLUMNS, RANDOM_BYTES);
    float *input = random_floats(seed, COLUMNS, 0.5f, 3), *norm = random_floats(seed, COLUMNS, 1, 0.5f);
    const float *got = multiply(rig, &matrix, input, 1, norm);
    double normalized[COLUMNS], step = 0;
    for (int i = 0; i < COLUMNS; i++)
        normalized[i] = input[i];
    reference_norm(normalized, norm, COLUMNS, 0.25, normalized);
    for (int i = 0; i < COLUMNS; i++)
        step = fmax(step, fabs(normalized[i]) / 127);
    for (int output = 0; output < OUTPUTS; output++) {
        double want = 0, variance = 0;
        for (int i = 0; i < COLUMNS; i++) {
            want += matrix.values[output * COLUMNS + i] * normalized[i];
            variance += pow(matrix.values[output * COLUMNS + i] * step, 2) / 12;
        }
        assert_near(rig, weight_type_info(type)->name, (size_t)output, got[output], want, 5 * sqrt(variance));
    }
    free(input), free(norm), free(matrix.values);
}

static void check_epilogues(Rig *rig, uint64_t *seed, WeightType type) {
    enum { ROWS = 6, OUTPUTS = 37, COUNT = ROWS * OUTPUTS };
    const Matrix first = new_matrix(rig, seed, type, OUTPUTS, 256, RANDOM_BYTES);
    const Matrix second = new_matrix(rig, seed, WEIGHT_Q6_K, OUTPUTS, 256, RANDOM_BYTES);
    float *inputs = exact_inputs(seed, ROWS, 256), *addends = random_floats(seed, COUNT, 0, 1);
    DeviceBuffer *input = rig_upload(rig, inputs, ROWS * 256), *added = rig_upload(rig, addends, COUNT);
    DeviceBuffer *biased = rig_poisoned(rig, COUNT), *plain = rig_poisoned(rig, COUNT),
                 *gated = rig_poisoned(rig, COUNT);
    const MatmulOp ops[] = {
        {input, .products = {{first.packed, biased, rig_upload(rig, addends, OUTPUTS)}, {second.packed, plain, NULL}}},
        {input, .epilogue = EPILOGUE_ADD, .products = {{first.packed, added, NULL}}},
        {input, .epilogue = EPILOGUE_SWIGLU, .products = {{first.packed, gated, NULL}, {second.packed, NULL, NULL}}},
    };
    rig_begin(rig, 0, ROWS);
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        rig->device->matmul(rig->device, &ops[i]);

    check_product(rig, &second, inputs, ROWS, rig_read(rig, plain, COUNT));
    for (int i = 0; i < COUNT; i++) {
        const Sum a = plain_sum(&first, inputs, i / OUTPUTS, i % OUTPUTS);
        const Sum b = plain_sum(&second, inputs, i / OUTPUTS, i % OUTPUTS);
        assert_near(rig, "bias", (size_t)i, rig_read(rig, biased, COUNT)[i], a.value + addends[i % OUTPUTS],
                    a.error + FLOAT_ERROR);
        assert_near(rig, "add", (size_t)i, rig_read(rig, added, COUNT)[i], a.value + addends[i], a.error + FLOAT_ERROR);
        assert_near(rig, "SwiGLU", (size_t)i, rig_read(rig, gated, COUNT)[i], reference_silu(a.value) * b.value,
                    fabs(a.value) * b.error + fabs(b.value) * a.error);
    }
    free(inputs), free(addends), free(first.values), free(second.values);
}

// Rounding to integers must not turn a damaged row into plausible numbers, nor let it reach its neighbours.
static void check_non_finite_inputs(Rig *rig, uint64_t *seed, WeightType type) {
    const Matrix matrix = new_matrix(rig, seed, type, 1, 256, RANDOM_BYTES);
    float *inputs = exact_inputs(seed, 3, 256);
    inputs[256 + 77] = NAN;
    inputs[512 + 200] = INFINITY;
    const float *got = multiply(rig, &matrix, inputs, 3, NULL);
    check_product(rig, &matrix, inputs, 1, got);
    assert_false(isfinite(got[1]) || isfinite(got[2]));
    free(inputs), free(matrix.values);
}

static void check_embedding(Rig *rig, uint64_t *seed, WeightType type) {
    enum { TOKENS = 35 };
    const Matrix matrix = new_matrix(rig, seed, type, TOKENS, 300, RANDOM_BYTES);
    const size_t count = (size_t)TOKENS * matrix.columns;
    DeviceBuffer *output = rig_poisoned(rig, count);
    rig_begin(rig, 0, TOKENS);
    for (int row = 0; row < TOKENS; row++)
        rig->step->rows[row].token = row;
    rig->device->begin(rig->device, rig->step);
    rig->device->embed(rig->device, matrix.packed, output);
    assert_memory_equal(rig_read(rig, output, count), matrix.values, sizeof(float) * count);
    free(matrix.values);
}

static void check_row_independence(Rig *rig, uint64_t *seed, WeightType type) {
    enum { ROWS = 11, OUTPUTS = 33 };
    const Matrix matrix = new_matrix(rig, seed, type, OUTPUTS, 544, RANDOM_BYTES);
    float *inputs = random_floats(seed, (size_t)ROWS * matrix.columns, 0, 1), together[ROWS][OUTPUTS];
    memcpy(together, multiply(rig, &matrix, inputs, ROWS, NULL), sizeof together);
    for (int rows = 1; rows <= 6; rows++)
        assert_memory_equal(multiply(rig, &matrix, inputs + (ROWS - rows) * matrix.columns, rows, NULL),
                            together[ROWS - rows], sizeof *together * rows);
    free(inputs), free(matrix.values);
}

static void run(void **check) {
    for_each_kernel(*check);
}

#define EACH_KERNEL(check) {.name = #check, .test_func = run, .initial_state = (check)}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_KERNEL(check_sizes),
        EACH_KERNEL(check_extremes),
        EACH_KERNEL(check_rounded_inputs),
        EACH_KERNEL(check_epilogues),
        EACH_KERNEL(check_non_finite_inputs),
        EACH_KERNEL(check_embedding),
        EACH_KERNEL(check_row_independence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
