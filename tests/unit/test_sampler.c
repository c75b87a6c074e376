#include <math.h>

#include "check.h"
#include "engine/sampler.h"

enum { TOKENS = 6, DRAWS = 40000 };
static const double PROBABILITIES[TOKENS] = {0.15, 0.4, 0.02, 0.25, 0.1, 0.08};

static int32_t draw(Sampling sampling, int position) {
    float logits[TOKENS];
    Candidate scratch[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        logits[i] = (float)log(PROBABILITIES[i]) + 7;
    return sample_token(&sampling, logits, TOKENS, position, scratch);
}

// Within four deviations of the share that `weights` gives each token, over positions and over seeds.
static void assert_draws(Sampling sampling, const double *weights) {
    double total = 0;
    for (int i = 0; i < TOKENS; i++)
        total += weights[i];
    for (int by_seed = 0; by_seed < 2; by_seed++) {
        int counts[TOKENS] = {0};
        for (int i = 0; i < DRAWS; i++) {
            sampling.seed = by_seed ? (uint64_t)i : 1;
            counts[draw(sampling, by_seed ? 1 : i)]++;
        }
        for (int i = 0; i < TOKENS; i++) {
            const double share = weights[i] / total;
            if (fabs(counts[i] - DRAWS * share) > 4 * sqrt(DRAWS * share * (1 - share)))
                fail_msg("token %d was drawn %d times, not about %.0f", i, counts[i], DRAWS * share);
        }
    }
}

static void draws_follow_the_softmax(UNUSED void **state) {
    assert_draws((Sampling){.temperature = 1, .top_p = 1}, PROBABILITIES);
    assert_draws((Sampling){.temperature = 0.5f, .top_p = 1}, (double[]){225, 1600, 4, 625, 100, 64});
}

static void each_filter_keeps_the_right_tokens(UNUSED void **state) {
    assert_draws((Sampling){.temperature = 1, .top_k = 2, .top_p = 1}, (double[]){0, 40, 0, 25, 0, 0});
    assert_draws((Sampling){.temperature = 1, .top_k = 99, .top_p = 0.7f}, (double[]){15, 40, 0, 25, 0, 0});
    assert_draws((Sampling){.temperature = 1, .top_p = 1, .min_p = 0.22f}, (double[]){15, 40, 0, 25, 10, 0});
    assert_draws((Sampling){.temperature = 1, .top_p = 0}, (double[]){0, 1, 0, 0, 0, 0});
}

// Of the best three, two hold 81%; of all six, they hold 65%.
static void top_p_counts_what_top_k_left(UNUSED void **state) {
    assert_draws((Sampling){.temperature = 1, .top_k = 3, .top_p = 0.8f}, (double[]){0, 40, 0, 25, 0, 0});
}

static void a_filter_leaves_a_surviving_draw_unchanged(UNUSED void **state) {
    for (int position = 0; position < 200; position++) {
        const int32_t token = draw((Sampling){.temperature = 1, .top_p = 1}, position);
        if (token == 1 || token == 3)
            assert_int_equal(draw((Sampling){.temperature = 1, .top_k = 2, .top_p = 1}, position), token);
    }
}

static void ties_go_to_the_lower_id(UNUSED void **state) {
    const float logits[] = {1, 3, 2, 3};
    Candidate scratch[4];
    assert_int_equal(sample_token(&(Sampling){0}, logits, 4, 0, scratch), 1);
    assert_int_equal(sample_token(&(Sampling){.temperature = 5, .top_k = 1, .top_p = 1}, logits, 4, 0, scratch), 1);
}

static void logits_that_are_not_finite_give_no_token(UNUSED void **state) {
    Candidate scratch[3];
    assert_int_equal(sample_token(&(Sampling){0}, (float[]){1, NAN, 2}, 3, 0, scratch), -1);
    assert_int_equal(sample_token(&(Sampling){.temperature = 1}, (float[]){1, 2, INFINITY}, 3, 0, scratch), -1);
    assert_int_equal(sample_token(&(Sampling){0}, (float[]){1, 2, NAN}, 2, 0, scratch), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_softmax),     cmocka_unit_test(each_filter_keeps_the_right_tokens),
        cmocka_unit_test(top_p_counts_what_top_k_left), cmocka_unit_test(a_filter_leaves_a_surviving_draw_unchanged),
        cmocka_unit_test(ties_go_to_the_lower_id),      cmocka_unit_test(logits_that_are_not_finite_give_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
