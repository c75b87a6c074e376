// The memory plan, for budgets from too small to ample.
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "device/cpu/cpu.h"
#include "engine/memory/plan.h"
#include "support/pools.h"

#define MIB(count) ((uint64_t)(count) << 20)

static Checkpoint *checkpoint;
static Device *device;

static int open_model(UNUSED void **state) {
    Error err;
    CpuKernels kernels;
    checkpoint = checkpoint_open(MINI, &err);
    device = cpu_kernels_select(NULL, &kernels, &err) ? cpu_open(&kernels, test_pool(1), &err) : NULL;
    return !checkpoint || !device;
}

static int close_model(UNUSED void **state) {
    device->close(device);
    checkpoint_close(checkpoint);
    return 0;
}

static bool make(EngineOptions options, uint64_t bytes, bool shared, MemoryPlan *plan, Error *err) {
    return plan_make(checkpoint, placement_on(device), &options,
                     (MemoryBudget){{bytes}, {"the test"}, .shared = shared}, plan, err);
}

// Follows the advice of a refusal. False if that is to use another model.
static bool take_advice(const Error *err, EngineOptions *options) {
    const char *advice = strstr(err->message, "--ctx-size ");
    if (advice)
        options->context = (int)strtol(advice + strlen("--ctx-size "), NULL, 10);
    if (strstr(err->message, "--parallel 1 --cache-ram 0")) {
        options->parallel = 1;
        options->host_cache_mib = 0;
    }
    return advice;
}

static void every_plan_fits_and_can_run_and_every_refusal_says_what_would(UNUSED void **state) {
    uint64_t seed = 7;
    int plans = 0, advised = 0, hopeless = 0;
    for (int i = 0; i < 1500; i++) {
        const uint64_t bytes = MIB(80 + random_below(&seed, i % 2 ? 200 : 20000));
        EngineOptions options = {
            .context = random_below(&seed, 2) ? 2 + random_below(&seed, 300000) : 0,
            .parallel = random_below(&seed, 2) ? random_below(&seed, MAX_PARALLEL + 1) : 0,
            .host_cache_mib = random_below(&seed, 2) ? random_below(&seed, 300) : -1,
            .cache_folder = random_below(&seed, 2) ? "somewhere" : NULL,
            .holds_requests = i % 5,
        };
        MemoryPlan plan;
        Error err;
        if (!make(options, bytes, i % 3, &plan, &err)) {
            assert_int_equal(err.code, ERROR_MEMORY);
            if (!take_advice(&err, &options)) {
                assert_non_null(strstr(err.message, "a model whose weights"));
                hopeless++;
                continue;
            }
            assert_ok(make(options, bytes, i % 3, &plan, &err), err);
            advised++;
        }
        plans++;
        assert_true(plan_total(&plan, MEMORY_HOST) <= bytes);
        assert_true(options.context ? plan.context == options.context
                                    : plan.context <= checkpoint->config.trained_context);
        assert_in_range(plan.request_bytes, MIN_REQUEST_MEMORY,
                        options.holds_requests ? MAX_REQUEST_MEMORY : MIN_REQUEST_MEMORY);
        assert_true(options.parallel ? plan.parallel == options.parallel : plan.parallel >= 1);
        assert_true(plan.device_blocks[BLOCK_PAGE] > DIVIDE_UP(plan.context, PAGE_TOKENS));
        assert_true(plan.device_blocks[BLOCK_STATE] >= plan.parallel + 2);
    }
    assert_true(plans > advised && advised && hopeless);
}

static void the_default_context_is_the_largest_that_leaves_room_for_snapshots(UNUSED void **state) {
    MemoryPlan plan;
    Error err;
    assert_ok(make((EngineOptions){.host_cache_mib = -1}, MIB(4000), true, &plan, &err), err);
    assert_int_equal(plan.context, 262144);
    assert_int_equal(plan.parallel, DEFAULT_PARALLEL);
    assert_in_range(plan_total(&plan, MEMORY_HOST), MIB(2000), MIB(2500)); // half of what is spare is left alone
    assert_true(plan.host_blocks[BLOCK_PAGE] && plan.host_blocks[BLOCK_STATE]);

    assert_ok(make((EngineOptions){.host_cache_mib = -1}, MIB(400), true, &plan, &err), err);
    assert_in_range(plan.context, 100000, 140000); // at 2 KiB a token
    assert_in_range(plan.device_blocks[BLOCK_STATE], 32, 64);

    assert_ok(make((EngineOptions){.context_ceiling = 4096, .parallel = 1}, MIB(4000), true, &plan, &err), err);
    assert_int_equal(plan.context, 4096);
    assert_true(plan_total(&plan, MEMORY_HOST) < MIB(140));
}

static void a_context_that_would_take_everything_leaves_room_for_requests(UNUSED void **state) {
    MemoryPlan plan;
    Error err;
    assert_ok(make((EngineOptions){.holds_requests = true}, MIB(500), false, &plan, &err), err);
    assert_true(plan.context < checkpoint->config.trained_context);
    assert_in_range(plan.request_bytes, MIB(85), MIB(95));
    assert_ok(make((EngineOptions){.holds_requests = true}, MIB(5000), true, &plan, &err), err);
    assert_int_equal(plan.request_bytes, MAX_REQUEST_MEMORY);
}

static bool make_for(const char *path, EngineOptions options, uint64_t bytes, MemoryPlan *plan, Error *err) {
    Checkpoint *other = checkpoint_open(path, err);
    assert_ok(other, *err);
    const bool ok = plan_make(other, placement_on(device), &options,
                              (MemoryBudget){{bytes}, {"the test"}, .shared = true}, plan, err);
    checkpoint_close(other);
    return ok;
}

static void assert_described(const MemoryPlan *plan, const char *words, bool is_there) {
    Buffer text = {0};
    plan_describe(plan, &text);
    assert_int_equal(strstr(buffer_string(&text), words) != NULL, is_there);
    buffer_free(&text);
}

static const char *const SLIDING_MODELS[] = {TINY("gemma3/model.gguf"), TINY("mistral/model")};

static void the_window_pool_does_not_grow_with_the_context(UNUSED void **state) {
    for (int slides_only = 0; slides_only < 2; slides_only++) {
        MemoryPlan plans[2];
        Error err;
        for (int i = 0; i < 2; i++)
            assert_ok(make_for(SLIDING_MODELS[slides_only],
                               (EngineOptions){i ? 200000 : 2000, .parallel = 2, .host_cache_mib = 8}, MIB(4000),
                               &plans[i], &err),
                      err);
        const int pages = plans[0].device_blocks[BLOCK_WINDOW_PAGE];
        assert_int_equal(plans[0].window, slides_only ? 70 : 40);
        assert_in_range(pages * PAGE_TOKENS, 8 * plans[0].window,
                        8 * (plans[0].window + 3 * PAGE_TOKENS) + DEFAULT_STEP_ROWS + PAGE_TOKENS);
        assert_int_equal(plans[1].device_blocks[BLOCK_WINDOW_PAGE], pages);
        assert_int_equal(plan_block_bytes(&plans[0], BLOCK_PAGE) == 0, slides_only);
        assert_in_range(plan_host_cache_bytes(&plans[0]), MIB(7), MIB(8));
        assert_true(plans[0].host_blocks[BLOCK_WINDOW_PAGE] > 0);
        assert_described(&plans[0], "window pool", true);
        assert_described(&plans[0], "KV pool", !slides_only);
    }
}

static void every_plan_with_sliding_layers_fits_and_can_run(UNUSED void **state) {
    uint64_t seed = 3;
    int plans = 0, cramped = 0;
    for (int i = 0; i < 300; i++) {
        const uint64_t bytes = MIB(97) + (uint64_t)random_below(&seed, 30 << 20);
        const EngineOptions options = {.context = i % 3 ? 2 + random_below(&seed, 9000) : 0,
                                       .parallel = random_below(&seed, MAX_PARALLEL + 1),
                                       .host_cache_mib = -1};
        MemoryPlan plan;
        Error err;
        if (!make_for(SLIDING_MODELS[i % 2], options, bytes, &plan, &err)) {
            assert_int_equal(err.code, ERROR_MEMORY);
            continue;
        }
        plans++;
        const int tokens = plan.device_blocks[BLOCK_WINDOW_PAGE] * PAGE_TOKENS;
        cramped += tokens < MIN(plan.context, plan.window) * plan.parallel;
        assert_true(plan_total(&plan, MEMORY_HOST) <= bytes);
        assert_true(tokens >= MIN(plan.context, plan.window + plan.rows) + PAGE_TOKENS);
        assert_true(plan.device_blocks[BLOCK_PAGE] > DIVIDE_UP(plan.context, PAGE_TOKENS));
        assert_true(plan.device_blocks[BLOCK_STATE] >= plan.parallel + 2);
    }
    assert_true(plans > 100 && plans < 300 && cramped);
}

static void an_encoder_has_a_step_for_its_longest_input_and_no_cache(UNUSED void **state) {
    Error err;
    Checkpoint *encoder = checkpoint_open(TEST_DATA "/encoders/bert/model.gguf", &err);
    assert_ok(encoder, err);
    const EngineOptions options = {20000, .parallel = 1, .host_cache_mib = 100, .cache_folder = "somewhere"};
    static const int TRAINED[] = {100, 1000, 10000};
    for (size_t i = 0; i < COUNT_OF(TRAINED); i++) {
        MemoryPlan plan;
        encoder->config.trained_context = TRAINED[i];
        assert_ok(plan_make(encoder, placement_on(device), &options,
                            (MemoryBudget){{MIB(4000)}, {"the test"}, .shared = true}, &plan, &err),
                  err);
        assert_int_equal(plan.context, MIN(TRAINED[i], MAX_STEP_ROWS));
        assert_int_equal(plan.rows, ((int[]){DEFAULT_STEP_ROWS, 1024, MAX_STEP_ROWS})[i]);
        assert_int_equal(plan.parallel, MAX_PARALLEL);
        assert_true(!plan.has_disk && !plan_host_cache_bytes(&plan) && !plan.device_blocks[BLOCK_STATE]);
    }
    checkpoint_close(encoder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_plan_fits_and_can_run_and_every_refusal_says_what_would),
        cmocka_unit_test(a_context_that_would_take_everything_leaves_room_for_requests),
        cmocka_unit_test(the_default_context_is_the_largest_that_leaves_room_for_snapshots),
        cmocka_unit_test(the_window_pool_does_not_grow_with_the_context),
        cmocka_unit_test(every_plan_with_sliding_layers_fits_and_can_run),
        cmocka_unit_test(an_encoder_has_a_step_for_its_longest_input_and_no_cache),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
