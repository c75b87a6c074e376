// Every part of the device check on every test device, and what that check does not reach.
#include <math.h>

#include "device/check/reference.h"
#include "rig.h"

static void run_part(void **part) {
    TestDevice device = {0};
    Error err;
    for (int i = 0; test_device(i, &device); i++)
        if (!device_check_part(&device.target, *(const int *)*part, &err))
            fail_msg("%s: %s", device.name, err.message);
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
        for (size_t i = 0; i < COUNT; i++) {
            const double want = reference_silu(in[i]);
            if (!(fabs(out[i] - want) <= 4e-7 * fabs(want) + 1e-30))
                fail_msg("%s: silu(%.9g) is %.9g, not %.9g", kernels.name, in[i], out[i], want);
        }
    }
}

static void expect_refused(Device *device, Op op, const char *cause) {
    Error err;
    assert_false(device_prepare(device, &op, &err));
    if (err.code != ERROR_UNSUPPORTED || !strstr(err.message, cause))
        fail_msg("wanted '%s', not '%s'", cause, err.message);
}

static void preparing_refuses_what_cannot_run(UNUSED void **state) {
    static const DeviceMatrix FITS = {WEIGHT_F32, 8, 64, NULL}, TALLER = {WEIGHT_F32, 9, 64, NULL},
                              WIDER = {WEIGHT_F32, 8, 96, NULL};
    const Product fits = {.weights = &FITS};
    Op matmul = {OP_MATMUL, .matmul.products = {fits}};
    Op attention = {OP_ATTENTION, .attention.config = {.heads = 4, .kv_heads = 2, .head_dim = 40}};
    Op gdn = {OP_GDN, .gdn = {.config = {1, 1, 8, 8, 4, false}, .journals.rows = 3}};
    DeviceLimits limits = {.rows = 4, .context = 4, .pages = 1};
    op_widen_limits(&matmul, &limits);
    op_widen_limits(&attention, &limits);
    op_widen_limits(&gdn, &limits);
    TestDevice on = {0};
    for (int i = 0; test_device(i, &on); i++) {
        Error err;
        Device *device = test_device_open(&on, &err);
        assert_ok(device && device->reserve(device, &limits, &err), err);
        assert_ok(device_prepare(device, &matmul, &err) && device_prepare(device, &attention, &err) &&
                      device_prepare(device, &gdn, &err),
                  err);
        expect_refused(device, (Op){OP_MATMUL, .matmul.products = {{.weights = &WIDER}}}, "more scratch");
        expect_refused(device, (Op){OP_MATMUL, .matmul.products = {fits, {.weights = &WIDER}}}, "columns");
        expect_refused(
            device, (Op){OP_MATMUL, .matmul = {.epilogue = EPILOGUE_GATED, .products = {fits, {.weights = &TALLER}}}},
            "one shape");
        expect_refused(device, (Op){OP_ATTENTION, .attention.config = {.heads = 4, .kv_heads = 2, .head_dim = 65}},
                       "more scratch");
        expect_refused(device, (Op){OP_ATTENTION, .attention.config = {.heads = 4, .kv_heads = 3, .head_dim = 40}},
                       "evenly");
        expect_refused(device, (Op){OP_NORM, .norm = {.width = 8, .first_column = 1}}, "too narrow");
        device->plain_ops = 1U << OP_GDN;
        if (on.driver)
            expect_refused(device, gdn, "drafts");
        device->close(device);
    }
}

// An argument is a pattern for the names of the tests to run, such as 'GDN*'.
int main(int argc, char **argv) {
    static int parts[DEVICE_CHECK_PARTS];
    struct CMUnitTest tests[3 + DEVICE_CHECK_PARTS] = {
        cmocka_unit_test(pages_take_16_or_8_and_a_half_bits_an_entry),
        cmocka_unit_test(preparing_refuses_what_cannot_run),
        cmocka_unit_test(activation_is_accurate_and_stays_finite),
    };
    for (int i = 0; i < DEVICE_CHECK_PARTS; i++) {
        parts[i] = i;
        tests[3 + i] = (struct CMUnitTest){device_check_name(i), run_part, .initial_state = &parts[i]};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
