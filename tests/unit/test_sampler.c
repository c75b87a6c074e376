#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "check.h"
#include "engine/sampling/sampler.h"

enum { TOKENS = 6, DRAWS = 40000 };
static const double PROBABILITIES[TOKENS] = {0.15, 0.4, 0.02, 0.25, 0.1, 0.08};

static int32_t draw_from(const float *logits, int count, Sampling sampling, Past past, const uint64_t *allowed) {
    Sampler *sampler = sampler_new(count);
    const int32_t token = sampler_draw(sampler, &sampling, logits, count, past, allowed);
    assert_int_equal(sampler_draw(sampler, &sampling, logits, count, past, allowed), token); // it keeps no state
    free(sampler);
    return token;
}

static int32_t draw(Sampling sampling, int position) {
    float logits[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        logits[i] = (float)log(PROBABILITIES[i]) + 7;
    return draw_from(logits, TOKENS, sampling, (Past){.length = position}, NULL);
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

static SamplerOrder order_of(const char *letters) {
    SamplerOrder order;
    Error err;
    assert_true(sampler_order_from_letters(&order, slice_of(letters), &err));
    return order;
}

// At a temperature of 0.5, the probabilities are as 225, 1600, 4, 625, 100 and 64.
static void stages_act_in_the_order_given(UNUSED void **state) {
    const struct {
        const char *letters;
        Sampling sampling;
        double weights[TOKENS];
    } cases[] = {
        {"mt", {.temperature = 0.5f, .min_p = 0.3f}, {225, 1600, 0, 625, 0, 0}},
        {"tm", {.temperature = 0.5f, .min_p = 0.3f}, {0, 1600, 0, 625, 0, 0}},
        {"pt", {.temperature = 0.5f, .top_p = 0.7f}, {225, 1600, 0, 625, 0, 0}},
        {"tp", {.temperature = 0.5f, .top_p = 0.7f}, {0, 1600, 0, 625, 0, 0}},
        {"pk", {.top_k = 3, .top_p = 0.79f}, {15, 40, 0, 25, 0, 0}},
        {"mp", {.min_p = 0.3f, .top_p = 0.79f}, {0, 40, 0, 25, 0, 0}},
        {"dsyxa", {.top_k = 1, .min_p = 1}, {15, 40, 2, 25, 10, 8}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Sampling sampling = cases[i].sampling;
        sampling.order = order_of(cases[i].letters);
        assert_draws(sampling, cases[i].weights);
    }
}

static void penalties_act_where_they_stand(UNUSED void **state) {
    const float logits[] = {100, 99, 0};
    const Past past = {(int32_t[]){0, 1, 1}, .length = 3};
    const struct {
        const char *letters;
        float temperature;
        int32_t token;
    } cases[] = {{"ekt", 0, 2},     {"ket", 0, 0},    {"pet", 0, 0}, {"etk", 0.01f, 2},
                 {"tek", 0.01f, 0}, {"tek", 0.9f, 2}, {"te", 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const Sampling sampling = {.presence_penalty = 150,
                                   .temperature = cases[i].temperature,
                                   .top_k = 1,
                                   .top_p = 0.99f,
                                   .order = order_of(cases[i].letters)};
        assert_int_equal(draw_from(logits, 3, sampling, past, NULL), cases[i].token);
    }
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
    assert_int_equal(draw_from(logits, 4, (Sampling){0}, (Past){0}, NULL), 1);
    assert_int_equal(draw_from(logits, 4, (Sampling){.temperature = 5, .top_k = 1, .top_p = 1}, (Past){0}, NULL), 1);
}

static void biases_multiply_the_odds(UNUSED void **state) {
    const LogitBias biases[] = {{2, logf(10)}, {1, -INFINITY}};
    assert_draws((Sampling){biases, 2, .temperature = 1, .top_p = 1}, (double[]){15, 0, 20, 25, 10, 8});
}

// Each pair of settings lies either side of where token 0 loses its lead.
static void penalties_follow_their_formulas(UNUSED void **state) {
    const Past past = {(int32_t[]){0, 1, 0, 0, 2}, .length = 5, .prompt_length = 2};
    const struct {
        float logits[4];
        Sampling sampling;
        int32_t token;
    } cases[] = {
        {{6, 0, 0, 4}, {.repetition_penalty = 1.49f, .repetition_window = -1}, 0},
        {{6, 0, 0, 4}, {.repetition_penalty = 1.51f, .repetition_window = -1}, 3},
        {{-4, -9, -9, -6}, {.repetition_penalty = 1.49f, .repetition_window = -1}, 0},
        {{-4, -9, -9, -6}, {.repetition_penalty = 1.51f, .repetition_window = -1}, 3},
        {{6, 0, 0, 4}, {.repetition_penalty = 9, .repetition_window = 1}, 0},
        {{6, 0, 0, 4}, {.repetition_penalty = 9, .repetition_window = 2}, 3},
        {{6, 5, 0, 0}, {.presence_penalty = 0.99f}, 0},
        {{6, 5, 0, 0}, {.presence_penalty = 1.01f}, 1}, // which is only in the prompt
        {{6, 5, 0, 0}, {.frequency_penalty = 0.49f}, 0},
        {{6, 5, 0, 0}, {.frequency_penalty = 0.51f}, 1},
        {{6, 5, 0, 0}, {.presence_penalty = 2, .repetition_window = 1, .penalises_window = true}, 0},
        {{6, 5, 0, 0}, {.presence_penalty = 2, .repetition_window = 3, .penalises_window = true}, 1},
        {{6, 5, 0, 0}, {.presence_penalty = 2, .repetition_window = 4, .penalises_window = true}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(draw_from(cases[i].logits, 4, cases[i].sampling, past, NULL), cases[i].token);
}

static void a_mask_acts_before_the_filters(UNUSED void **state) {
    float logits[70] = {[3] = 90, [65] = 1};
    const Sampling sampling = {.temperature = 1, .top_k = 1, .top_p = 1};
    assert_int_equal(draw_from(logits, 70, sampling, (Past){0}, (uint64_t[]){~8ULL, 3}), 65);
    assert_int_equal(draw_from(logits, 70, sampling, (Past){0}, (uint64_t[]){0, 0}), -1);
}

static void log_probabilities_come_best_first(UNUSED void **state) {
    static const int32_t ORDER[TOKENS] = {1, 3, 0, 4, 5, 2};
    float logits[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        logits[i] = (float)log(PROBABILITIES[i]) + 100;
    for (int wanted = 1; wanted <= TOKENS + 1; wanted++) {
        TopLogits top;
        top_logits_make(logits, TOKENS, wanted, true, &top);
        assert_float_equal(top.log_total, 100, 1e-5);
        assert_int_equal(top.count, wanted < TOKENS ? wanted : TOKENS);
        for (int i = 0; i < top.count && i < TOKENS; i++)
            assert_int_equal(top.best[i].token, ORDER[i]);
    }
}

static void the_best_logits_give_the_same_draw_as_all_or_none(UNUSED void **state) {
    enum { COUNT = 200, TRIALS = 20000 };
    Sampler *sampler = sampler_new(COUNT);
    uint64_t seed = 8;
    int settled = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        float logits[COUNT];
        int32_t tokens[60];
        uint64_t allowed[4];
        for (int i = 0; i < COUNT; i++)
            logits[i] = (float)(random_below(&seed, 60) - 40) / 4; // with many ties
        for (int i = 0; i < 60; i++)
            tokens[i] = random_below(&seed, COUNT);
        for (int i = 0; i < 4; i++)
            allowed[i] = (uint64_t)random_next(&seed) << 32 | random_next(&seed);
#define EITHER(a, b, c) ((float[]){a, b, c})[random_below(&seed, 3)]
        const LogitBias bias = {random_below(&seed, COUNT), EITHER(-INFINITY, -1, 9)};
        char letters[7] = "";
        for (int i = 0; i < 6; i++)
            letters[i] = "ekpmt"[random_below(&seed, 5)];
        const Sampling sampling = {&bias,
                                   random_below(&seed, 2),
                                   EITHER(1, 1.3f, 0.9f),
                                   -1,
                                   EITHER(0, 0, 1.5f),
                                   EITHER(0, 0.5f, -0.5f),
                                   EITHER(0, 0.03f, 1) * EITHER(1, 1, 3),
                                   random_below(&seed, 3) * 9,
                                   EITHER(1, 1, 0.8f),
                                   EITHER(0, 0, 0.3f),
                                   (uint64_t)trial,
                                   trial % 3 ? order_of(letters) : (SamplerOrder){0},
                                   trial % 5 == 0};
        const Past past = {tokens, 60, 20};
        const uint64_t *mask = trial % 4 ? NULL : allowed;
        TopLogits top;
        top_logits_make(logits, COUNT, trial % 8 ? 32 : COUNT, false, &top);
        const int32_t token = sampler_draw_from_best(sampler, &sampling, &top, COUNT, past, mask);
        settled += token != DRAW_UNSETTLED;
        if (token != DRAW_UNSETTLED)
            assert_int_equal(token, sampler_draw(sampler, &sampling, logits, COUNT, past, mask));
    }
    assert_in_range(settled, TRIALS / 4, TRIALS / 2);
    free(sampler);
}

static void a_value_that_is_not_finite_is_found_anywhere(UNUSED void **state) {
    for (int at = 0; at < 11; at++) {
        float logits[11] = {3e38f, -3e38f};
        logits[at] = at % 2 ? NAN : -INFINITY;
        TopLogits top;
        top_logits_make(logits, 11, 3, false, &top);
        assert_int_equal(top.count, 0);
        top_logits_make(logits, at, 11, false, &top);
        assert_int_equal(top.count, at);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_softmax),
        cmocka_unit_test(each_filter_keeps_the_right_tokens),
        cmocka_unit_test(top_p_counts_what_top_k_left),
        cmocka_unit_test(stages_act_in_the_order_given),
        cmocka_unit_test(penalties_act_where_they_stand),
        cmocka_unit_test(a_filter_leaves_a_surviving_draw_unchanged),
        cmocka_unit_test(ties_go_to_the_lower_id),
        cmocka_unit_test(biases_multiply_the_odds),
        cmocka_unit_test(penalties_follow_their_formulas),
        cmocka_unit_test(a_mask_acts_before_the_filters),
        cmocka_unit_test(log_probabilities_come_best_first),
        cmocka_unit_test(a_value_that_is_not_finite_is_found_anywhere),
        cmocka_unit_test(the_best_logits_give_the_same_draw_as_all_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
