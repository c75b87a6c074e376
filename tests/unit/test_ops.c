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

// An argument is a pattern for the names of the tests to run, such as 'GDN*'.
int main(int argc, char **argv) {
    static int parts[DEVICE_CHECK_PARTS];
    struct CMUnitTest tests[2 + DEVICE_CHECK_PARTS] = {
        cmocka_unit_test(pages_take_16_or_8_and_a_half_bits_an_entry),
        cmocka_unit_test(activation_is_accurate_and_stays_finite),
    };
    for (int i = 0; i < DEVICE_CHECK_PARTS; i++) {
        parts[i] = i;
        tests[2 + i] = (struct CMUnitTest){device_check_name(i), run_part, .initial_state = &parts[i]};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
