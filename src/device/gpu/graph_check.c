#include "device/gpu/graph_check.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "device/gpu/queue.h"

enum { LAUNCHES = 640, WIDTH = 8, VALUES = (LAUNCHES + 1) * WIDTH, REPLAYS = 3 };

typedef struct {
    float *rows; // on the GPU: [LAUNCHES + 1, WIDTH]
    float inputs[VALUES], sums[VALUES];
    uint32_t seed;
} Chain;

// Each launch adds a row to the next, so the sums show one that is left out, out of order or given stale data. They are
// whole numbers that floats hold exactly.
static bool run_chain(Queue *queue, Chain *chain, double *least_cost, Error *err) {
    for (int i = 0; i < VALUES; i++)
        chain->inputs[i] = (float)(1 + ((chain->seed = chain->seed * 1664525 + 1013904223) >> 20));
    const double start = clock_seconds();
    queue_upload(queue, chain->rows, chain->inputs, sizeof chain->inputs);
    for (float *row = chain->rows; row < chain->rows + LAUNCHES * WIDTH; row += WIDTH)
        queue_launch(queue, KERNEL_add_rows, (Grid){{1, 1, 1}}, &(AddArguments){{row}, row + WIDTH, 1, WIDTH});
    if (!queue_download(queue, chain->sums, chain->rows, sizeof chain->sums, err))
        return false;
    const double cost = (clock_seconds() - start) / LAUNCHES;
    *least_cost = *least_cost > 0 ? MIN(*least_cost, cost) : cost;
    for (int i = 0; i < VALUES; i++) {
        const float expected = chain->inputs[i] + (i < WIDTH ? 0 : chain->sums[i - WIDTH]);
        if (chain->sums[i] != expected)
            return FAIL(err, ERROR_COMPUTE, "row %d of a running sum over %d launches is %g, and should be %g",
                        i / WIDTH, LAUNCHES, chain->sums[i], expected);
    }
    return true;
}

static bool run_plain_chain(Queue *queue, Chain *chain, LaunchCosts *costs, Error *err) {
    Error cause;
    return run_chain(queue, chain, &costs->plain, &cause) ||
           FAIL(err, cause.code,
                "the device failed its check: %s; please report what 'heron doctor' prints, and use --cpu until it is "
                "fixed",
                cause.message);
}

// A new queue launches the first chain plainly, and makes a graph of the second. Graphs are blamed for a failure
// only if plain launches still work after it, since a GPU may be lost at any time.
static bool check_replays(Driver *driver, Chain *chain, LaunchCosts *costs, Error *err) {
    Queue *queue = queue_new(driver, err);
    const bool launches = queue && run_plain_chain(queue, chain, costs, err);
    bool replays = true;
    Error cause;
    for (int i = 0; launches && replays && i < REPLAYS && driver_uses_graphs(driver); i++)
        replays = run_chain(queue, chain, &costs->replayed, &cause);
    queue_free(queue);
    if (replays)
        return launches;
    queue = queue_new(driver, err);
    const bool still_launches = queue && run_plain_chain(queue, chain, costs, err);
    queue_free(queue);
    if (still_launches) {
        error_prefix(&cause, "a replayed graph failed its check");
        driver_give_up_graphs(driver, &cause);
    }
    return still_launches;
}

bool gpu_check_graphs(Driver *driver, LaunchCosts *costs, Error *err) {
    *costs = (LaunchCosts){0};
    if (!driver_uses_graphs(driver))
        return true;
    Chain *chain = calloc(1, sizeof *chain);
    if (!chain)
        return FAIL_MEMORY(err);
    chain->rows = driver->allocate(driver, sizeof chain->inputs, err);
    const bool ok = chain->rows && check_replays(driver, chain, costs, err);
    driver->release(driver, chain->rows);
    free(chain);
    return ok;
}
