// How the tuner decides from its timings. tests/e2e/test_tuner.py runs it.
#include "check.h"
#include "device/gpu/tuning/tuner.h"

// Of few_rows, whose usual value is here 48. A negative time stands for a fault.
static int chosen(double first, double second, double usual, double last) {
    const double seconds[] = {first, second, usual, last};
    Verdict verdicts[MAX_KNOB_VALUES] = {0};
    for (int i = 0; i < MAX_KNOB_VALUES; i++)
        verdicts[i] = (Verdict){.fault = {seconds[i] < 0 ? '!' : '\0'}, .seconds = seconds[i]};
    return KNOBS[KNOB_FEW_ROWS].values[tuner_choose(KNOB_FEW_ROWS, 48, verdicts)];
}

static void only_a_clear_gain_displaces_the_usual_value(UNUSED void **state) {
    assert_int_equal(chosen(1, 0.98, 1, 1), 48);
    assert_int_equal(chosen(1, 0.96, 1, 1), 32);
    assert_int_equal(chosen(0.9, 0.96, 1, 0.8), 64);
    assert_int_equal(chosen(0.5, 0.96, 1, 0.8), 16);
    assert_int_equal(chosen(0, 0, 0, 0), 48);
}

static void nothing_at_or_past_a_fault_is_chosen(UNUSED void **state) {
    assert_int_equal(chosen(1, 1, -1, 0.1), 32);
    assert_int_equal(chosen(0.9, 1, -1, 0.1), 16);
    assert_int_equal(chosen(1, -1, 0.1, 0.1), 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_clear_gain_displaces_the_usual_value),
        cmocka_unit_test(nothing_at_or_past_a_fault_is_chosen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
