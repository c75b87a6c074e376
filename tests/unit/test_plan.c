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

static void the_default_window_is_the_largest_that_leaves_room_for_snapshots(UNUSED void **state) {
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

static void a_window_that_would_take_everything_leaves_room_for_requests(UNUSED void **state) {
    MemoryPlan plan;
    Error err;
    assert_ok(make((EngineOptions){.holds_requests = true}, MIB(500), false, &plan, &err), err);
    assert_true(plan.context < checkpoint->config.trained_context);
    assert_in_range(plan.request_bytes, MIB(85), MIB(95));
    assert_ok(make((EngineOptions){.holds_requests = true}, MIB(5000), true, &plan, &err), err);
    assert_int_equal(plan.request_bytes, MAX_REQUEST_MEMORY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_plan_fits_and_can_run_and_every_refusal_says_what_would),
        cmocka_unit_test(a_window_that_would_take_everything_leaves_room_for_requests),
        cmocka_unit_test(the_default_window_is_the_largest_that_leaves_room_for_snapshots),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
