// The attention and GDN ops of every kernel set against the reference, with a sequence cut into steps in two ways.
#include "rig.h"
#include "support/reference.h"

static const float EPSILON = 1e-6f;
static const double ATTENTION_ERROR = 1.5e-3; // K and V, of about 1, are rounded to f16: 2^-11 each
// The reference rounds to q8_0 too. What is left is a key's entry that lies within float's error of a tie, and goes the
// other way: a step of 1/64 moves a score by 1/64/√32 or so, and such a key, being rare, is one of many.
static const double Q8_0_ERROR = 2e-4;
static const double GDN_ERROR = 5e-5;

// Runs the op on some rows of its sequence, and returns their outputs.
typedef const float *Advance(Rig *rig, const void *op, DeviceBuffer *state, int position, int rows);

typedef struct {
    Advance *advance;
    const void *op;
    int rows, width;
    size_t state_bytes;
    const double *want;
    double error;
} Mixer;

// The steps' sizes cycle through `cuts`, which ends with 0.
static void feed(const Mixer *mixer, Rig *rig, const int *cuts, float *out) {
    DeviceBuffer *state = rig_poisoned(rig, mixer->state_bytes / sizeof(float));
    for (int position = 0, i = 0; position < mixer->rows; i = cuts[i + 1] ? i + 1 : 0) {
        const int rows = MIN(cuts[i], mixer->rows - position);
        rig_begin(rig, position, rows);
        memcpy(out + position * mixer->width, mixer->advance(rig, mixer->op, state, position, rows),
               sizeof *out * rows * mixer->width);
        position += rows;
    }
}

static void check_mixer(const Mixer *mixer) {
    const size_t count = (size_t)mixer->rows * mixer->width;
    float *whole = calloc(count, sizeof *whole), *pieces = calloc(count, sizeof *pieces);
    Rig alone, shared;
    for (int set = 0; rig_open(&alone, set, 1) && rig_open(&shared, set, 3); set++) {
        feed(mixer, &alone, (int[]){MAX_STEP_ROWS, 0}, whole);
        feed(mixer, &shared, (int[]){1, 2, 31, 1, 7, 33, 3, 1, 50, 0}, pieces);
        for (size_t i = 0; i < count; i++)
            assert_near(&alone, "output", i, whole[i], mixer->want[i], mixer->error);
        assert_true(memcmp(whole, pieces, sizeof *whole * count) == 0);
        rig_close(&alone);
        rig_close(&shared);
    }
    free(whole);
    free(pieces);
}

static DeviceBuffer *upload_rows(Rig *rig, const float *values, int width, int position, int rows) {
    return rig_upload(rig, values + position * width, (size_t)rows * width);
}

static const float *advance_attention(Rig *rig, const void *reference, DeviceBuffer *pages, int position, int rows) {
    const ReferenceAttention *op = reference;
    const AttentionConfig *config = op->config;
    const int width = config->heads * config->head_dim, kv_width = config->kv_heads * config->head_dim;
    DeviceBuffer *rotations = rig_poisoned(rig, (size_t)rows * config->rotary_dim);
    DeviceBuffer *output = rig_poisoned(rig, (size_t)rows * width);
    rig->device->rotations(rig->device, config, rotations);
    rig->device->attention(rig->device,
                           &(AttentionOp){
                               .config = config,
                               .query = upload_rows(rig, op->query, width * (config->gated ? 2 : 1), position, rows),
                               .key = upload_rows(rig, op->key, kv_width, position, rows),
                               .value = upload_rows(rig, op->value, kv_width, position, rows),
                               .query_norm = rig_upload(rig, op->query_norm, (size_t)config->head_dim),
                               .key_norm = rig_upload(rig, op->key_norm, (size_t)config->head_dim),
                               .epsilon = EPSILON,
                               .rotations = rotations,
                               .pages = pages,
                               .output = output,
                           });
    return rig_read(rig, output, (size_t)rows * width);
}

static void check_typed_attention(AttentionConfig config, bool normalized, int rows) {
    uint64_t seed = 2;
    for (int i = 0; i < config.rotary_dim / 2; i++)
        config.frequencies[i] = powf(10000, -2.0f * (float)i / (float)config.rotary_dim);
    const int width = config.heads * config.head_dim;
    const size_t count = (size_t)rows * width;
    float *values = random_floats(&seed, 4 * count, 0, 1);
    float *norms = random_floats(&seed, 2 * (size_t)config.head_dim, 1, 0.5f);
    for (int part = 2; part < 4; part++) // one key and one value are all zeros, and have no scale
        memset(values + part * count + 3 * config.kv_heads * config.head_dim, 0, sizeof *values * config.head_dim);
    double *want = calloc(count, sizeof *want);
    const ReferenceAttention op = {
        .config = &config,
        .query = values,
        .key = values + 2 * count,
        .value = values + 3 * count,
        .query_norm = normalized ? norms : NULL,
        .key_norm = normalized ? norms + config.head_dim : NULL,
        .epsilon = EPSILON,
        .rows = rows,
    };
    reference_attention(&op, want);
    check_mixer(&(Mixer){advance_attention, &op, rows, width, attention_page_bytes(&config) * RIG_PAGES, want,
                         config.key_type == KV_Q8_0 && config.value_type == KV_Q8_0 ? Q8_0_ERROR : ATTENTION_ERROR});
    free(values), free(norms), free(want);
}

static void check_attention(AttentionConfig config, bool normalized, int rows) {
    for (config.key_type = KV_F16; config.key_type <= KV_Q8_0; config.key_type++)
        for (config.value_type = KV_F16; config.value_type <= KV_Q8_0; config.value_type++)
            if (rows < SEGMENT_KEYS || config.key_type == config.value_type) // mixing them only moves V within a page
                check_typed_attention(config, normalized, rows);
}

static void attention_over_three_segments(UNUSED void **state) {
    check_attention((AttentionConfig){2, 1, 32, .rotary_dim = 32, .amplitude = 1}, true, 2 * SEGMENT_KEYS + 20);
}

static void attention_with_an_odd_head_and_group(UNUSED void **state) {
    check_attention((AttentionConfig){6, 2, 42, .rotary_dim = 42, .amplitude = 1.2f}, false, 70);
}

static void attention_gated_and_partly_rotated(UNUSED void **state) {
    check_attention((AttentionConfig){2, 2, 256, .gated = true, .rotary_dim = 64, .amplitude = 1}, true, 40);
}

// Rows before the bad entry stay finite, and it shows in every row from its own on.
static void check_bad_entry(Rig *rig, KvType type, bool in_key, float bad) {
    enum { ROWS = 40, DIM = 64, BAD_ROW = 19, BAD_ENTRY = 37, COUNT = ROWS * DIM };
    const AttentionConfig config = {1, 1, DIM, .rotary_dim = 2, .amplitude = 1, .key_type = type, .value_type = type};
    uint64_t seed = 6;
    float *values = random_floats(&seed, 3 * (size_t)COUNT, 0, 1);
    values[(in_key ? 1 : 2) * COUNT + BAD_ROW * DIM + BAD_ENTRY] = bad;
    const ReferenceAttention op = {&config, values, values + COUNT, values + 2 * COUNT, .rows = ROWS};
    DeviceBuffer *pages = rig_poisoned(rig, attention_page_bytes(&config) * RIG_PAGES / sizeof(float));
    rig_begin(rig, 0, ROWS);
    const float *out = advance_attention(rig, &op, pages, 0, ROWS);
    for (int row = 0; row < ROWS; row++)
        if ((bool)isfinite(out[row * DIM + BAD_ENTRY]) != (row < BAD_ROW))
            fail_msg("%s, %g in a %s %s: row %d gives %g", rig->name, bad, kv_type_name(type), in_key ? "key" : "value",
                     row, out[row * DIM + BAD_ENTRY]);
    free(values);
}

static void attention_passes_on_what_is_not_finite(UNUSED void **state) {
    Rig rig;
    for (int set = 0; rig_open(&rig, set, 1); set++) {
        for (KvType type = KV_F16; type <= KV_Q8_0; type++) {
            check_bad_entry(&rig, type, true, NAN);
            check_bad_entry(&rig, type, false, NAN);
            check_bad_entry(&rig, type, false, -INFINITY);
            check_bad_entry(&rig, type, false, 1e7f); // too large for either type
        }
        check_bad_entry(&rig, KV_Q8_0, true, INFINITY); // in f16 it may score -∞, which is a weight of 0
        rig_close(&rig);
    }
}

static void pages_take_16_or_8_and_a_half_bits_an_entry(UNUSED void **state) {
    enum { ENTRIES = 8 * 128 * PAGE_TOKENS };
    AttentionConfig config = {.kv_heads = 8, .head_dim = 128};
    assert_int_equal(8 * attention_page_bytes(&config), ENTRIES * (16 + 16));
    config.value_type = KV_Q8_0;
    assert_int_equal(8 * attention_page_bytes(&config), ENTRIES * (16 + 8.5));
    config.key_type = KV_Q8_0;
    assert_int_equal(8 * attention_page_bytes(&config), ENTRIES * (8.5 + 8.5));
}

static const float *advance_gdn(Rig *rig, const void *reference, DeviceBuffer *slots, int position, int rows) {
    const ReferenceGdn *op = reference;
    const GdnConfig *config = op->config;
    const int heads = config->value_heads, width = heads * config->value_dim, channels = gdn_channels(config);
    DeviceBuffer *output = rig_poisoned(rig, (size_t)rows * width);
    rig->device->gdn(rig->device, &(GdnOp){
                                      .config = config,
                                      .qkv = upload_rows(rig, op->qkv, channels, position, rows),
                                      .gate = upload_rows(rig, op->gate, width, position, rows),
                                      .alpha = upload_rows(rig, op->alpha, heads, position, rows),
                                      .beta = upload_rows(rig, op->beta, heads, position, rows),
                                      .conv = rig_upload(rig, op->conv, (size_t)config->conv_taps * channels),
                                      .decay_rate = rig_upload(rig, op->decay_rate, (size_t)heads),
                                      .dt_bias = rig_upload(rig, op->dt_bias, (size_t)heads),
                                      .norm = rig_upload(rig, op->norm, (size_t)config->value_dim),
                                      .epsilon = EPSILON,
                                      .slots = slots,
                                      .output = output,
                                  });
    return rig_read(rig, output, (size_t)rows * width);
}

static void check_gdn(GdnConfig config, int rows) {
    uint64_t seed = 3;
    const int width = config.value_heads * config.value_dim;
    const size_t count = (size_t)rows * gdn_channels(&config); // enough for any input
    float *values = random_floats(&seed, 7 * count, 0, 1);
    float *rates = random_floats(&seed, (size_t)config.value_heads, -0.3f, 0.29f);
    double *want = calloc(count, sizeof *want);
    const ReferenceGdn op = {
        .config = &config,
        .qkv = values,
        .gate = values + count,
        .alpha = values + 2 * count,
        .beta = values + 3 * count,
        .conv = values + 4 * count,
        .decay_rate = rates,
        .dt_bias = values + 5 * count,
        .norm = values + 6 * count,
        .epsilon = EPSILON,
        .rows = rows,
    };
    reference_gdn(&op, want);
    check_mixer(&(Mixer){advance_gdn, &op, rows, width, gdn_slot_bytes(&config), want, GDN_ERROR});
    free(values), free(rates), free(want);
}

static void gdn_at_the_released_head_size(UNUSED void **state) {
    check_gdn((GdnConfig){1, 2, 128, 128, 4, .tiled_heads = false}, 40);
}

static void gdn_with_odd_sizes_in_either_head_order(UNUSED void **state) {
    check_gdn((GdnConfig){2, 6, 19, 37, 3, .tiled_heads = false}, 70);
    check_gdn((GdnConfig){2, 6, 19, 37, 3, .tiled_heads = true}, 70);
}

static void gdn_with_no_history(UNUSED void **state) {
    check_gdn((GdnConfig){2, 2, 8, 8, 1, .tiled_heads = false}, 9);
}

// Through silu, the exponential over all of its range.
static void activation_is_accurate_and_stays_finite(UNUSED void **state) {
    enum { COUNT = 4001 };
    static float ones[COUNT], in[COUNT], out[COUNT];
    for (int i = 0; i < COUNT; i++) {
        ones[i] = 1;
        in[i] = (float)(2 * i - COUNT) * 0.0301f;
    }
    CpuKernels kernels;
    for (int set = 0; kernel_set(set, &kernels); set++) {
        kernels.silu_gate(ones, in, COUNT, out);
        for (size_t i = 0; i < COUNT; i++)
            assert_near(&(Rig){.name = kernels.name}, "silu", i, out[i], reference_silu(in[i]),
                        4e-7 * fabs(reference_silu(in[i])) + 1e-30);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_over_three_segments),
        cmocka_unit_test(attention_with_an_odd_head_and_group),
        cmocka_unit_test(attention_gated_and_partly_rotated),
        cmocka_unit_test(attention_passes_on_what_is_not_finite),
        cmocka_unit_test(pages_take_16_or_8_and_a_half_bits_an_entry),
        cmocka_unit_test(gdn_at_the_released_head_size),
        cmocka_unit_test(gdn_with_odd_sizes_in_either_head_order),
        cmocka_unit_test(gdn_with_no_history),
        cmocka_unit_test(activation_is_accurate_and_stays_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
