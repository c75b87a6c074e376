// Times a model's prefill and decode, in llama-bench's way.
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/commands/bench/bench.h"
#include "engine/runner.h"

// Sequences that each run extends from the same depth. Only a generation with --apart has use for more than one.
typedef struct {
    Runner runner;
    int32_t *tokens, *pages, *window_pages;
    int sequences, sequence_pages;
    Cursor at_depth[MAX_PARALLEL];
    const float *logits; // of the latest step
} Subject;

enum { DEPTH_SLOT, RUN_SLOT, SEQUENCE_SLOTS };

static int largest(const Numbers *list) {
    int result = 0;
    for (int i = 0; i < list->count; i++)
        result = MAX(result, list->values[i]);
    return result;
}

// Extends `count` sequences to `end`, each by `rows` a step. A prompt needs the logits of its last row alone.
static bool run_to(Subject *subject, Cursor *cursors, int count, int end, int rows, bool generating, Error *err) {
    Step *step = subject->runner.step;
    for (int position = cursors->position; position < end; position += rows) {
        step_clear(step);
        for (int i = 0; i < count; i++)
            step_add_span(step, &cursors[i], subject->tokens + position + i, MIN(rows, end - position));
        for (int row = 0; row < step->row_count; row++)
            if (generating || step->rows[row].position == end - 1)
                step_add_output(step, row);
        subject->logits = runner_step(&subject->runner, err);
        if (!subject->logits)
            return false;
    }
    return true;
}

// NaN would be a fault, and need not cost what real numbers do.
static bool check_logits(const Subject *subject, const Measurement *test, Error *err) {
    for (int i = 0; i < test->checkpoint->config.vocabulary; i++)
        if (!isfinite(subject->logits[i]))
            return FAIL(err, ERROR_COMPUTE, "%s gives logits that are not finite", test->model_path);
    return true;
}

static bool run_test(Subject *subject, const Measurement *test, int generated, Error *err) {
    const int count = test->generated ? MIN(subject->sequences, test->rows) : 1, prompted = test->depth + test->prompt;
    Cursor cursors[MAX_PARALLEL];
    for (int i = 0; i < count; i++) {
        cursors[i] = subject->at_depth[i];
        cursors[i].write_state = i * SEQUENCE_SLOTS + RUN_SLOT;
    }
    return run_to(subject, cursors, 1, prompted, subject->runner.plan.rows, false, err) &&
           run_to(subject, cursors, count, prompted + generated / count, test->rows / count, true, err);
}

// The first run warms the caches and is not counted. A generation's is cut to the two steps that a GPU needs to make
// its graph. Timing ops slows a step, so that has a run of its own.
static bool measure(Subject *subject, Measurement *test, Error *err) {
    if (!run_test(subject, test, MIN(2 * test->rows, test->generated), err))
        return false;
    for (int run = 0; run < test->repetitions; run++) {
        const double start = clock_seconds();
        if (!run_test(subject, test, test->generated, err))
            return false;
        test->seconds[run] = clock_seconds() - start;
    }
    OpTimes *op_times = test->hardware->profile.op_times;
    if (op_times) {
        *op_times = (OpTimes){.recording = true};
        const bool ran = run_test(subject, test, test->generated, err);
        op_times->recording = false;
        if (!ran)
            return false;
    }
    return check_logits(subject, test, err);
}

static bool run_at_depth(Subject *subject, const BenchPlan *plan, Measurement *test, BenchReport *report, Error *err) {
    test->generated = 0;
    test->rows = subject->runner.plan.rows;
    for (int i = 0; i < plan->prompts.count; i++) {
        test->prompt = plan->prompts.values[i];
        if (test->prompt && !(measure(subject, test, err) && report->add(report, test, err)))
            return false;
    }
    test->prompt = 0;
    for (int i = 0; i < plan->generations.count * plan->rows.count; i++) {
        test->rows = plan->rows.values[i % plan->rows.count];
        test->generated = ROUND_UP(plan->generations.values[i / plan->rows.count], test->rows);
        if (test->generated && !(measure(subject, test, err) && report->add(report, test, err)))
            return false;
    }
    test->rows = 1;
    for (int i = 0; i + 1 < plan->pairs.count; i += 2) {
        test->prompt = plan->pairs.values[i];
        test->generated = plan->pairs.values[i + 1];
        if (test->prompt + test->generated && !(measure(subject, test, err) && report->add(report, test, err)))
            return false;
    }
    return true;
}

// Runs write only past their depth, so a greater depth goes on from the last.
static bool reach_depth(Subject *subject, int depth, bool afresh, Error *err) {
    for (int i = 0; i < subject->sequences; i++) {
        Cursor *cursor = &subject->at_depth[i];
        if (afresh || depth < cursor->position)
            *cursor = (Cursor){0, subject->pages + i * subject->sequence_pages, NO_STATE,
                               .write_state = i * SEQUENCE_SLOTS + DEPTH_SLOT};
        if (subject->runner.plan.window)
            cursor->window_pages = subject->window_pages + i * subject->sequence_pages;
        if (!run_to(subject, cursor, 1, depth, subject->runner.plan.rows, false, err))
            return false;
    }
    return true;
}

static bool run_tests(Subject *subject, const BenchPlan *plan, Measurement *test, BenchReport *report, Error *err) {
    const int *blocks = subject->runner.plan.device_blocks;
    bool has_windows = true;
    for (int i = 0; i < subject->sequences; i++)
        has_windows &= runner_window_ring(&subject->runner, i, subject->sequences,
                                          subject->window_pages + i * subject->sequence_pages);
    if (!has_windows || blocks[BLOCK_PAGE] < subject->sequences * subject->sequence_pages ||
        (blocks[BLOCK_STATE] && blocks[BLOCK_STATE] < subject->sequences * SEQUENCE_SLOTS))
        return FAIL(err, ERROR_MEMORY, "there is not enough memory for %d sequences at that depth", subject->sequences);
    for (int i = 0; i < plan->depths.count; i++) {
        test->depth = plan->depths.values[i];
        if (!reach_depth(subject, test->depth, i == 0, err) || !run_at_depth(subject, plan, test, report, err))
            return false;
    }
    return true;
}

// The ceilings are measured first, while there is memory to spare.
static bool load(Runner *runner, const EngineOptions *options, bool skips_ceilings, Measurement *test, Error *err) {
    const double start = clock_seconds();
    if (!runner_plan(runner, test->checkpoint, options, err))
        return false;
    const Hardware *hardware = test->hardware = &runner->hardware;
    const Placement *placement = &runner->placement;
    test->gpu_layers = hardware->driver ? test->checkpoint->config.layers - placement->front_layers : 0;
    test->most_rows = runner->plan.rows;
    test->load_seconds = clock_seconds() - start;
    log_line(LOG_INFO, "device: %s", hardware->name);
    if (!placement->front_layers && !runner->plan.host_expert_layers && placement->count == 1 && !skips_ceilings) {
        if (!placement->devices[0]->measure(placement->devices[0], &test->ceilings, err))
            return false;
        log_line(LOG_INFO, "ceilings: reads %.1f GB/s; %.0f G int8 multiply-adds/s, by %s",
                 test->ceilings.bytes_per_second / 1e9, test->ceilings.multiply_adds_per_second / 1e9,
                 hardware->driver ? "the matrix instruction alone" : "heron's best matmul kernel on cached data");
    }
    const double resumed = clock_seconds();
    if (!runner_load(runner, test->checkpoint, err))
        return false;
    test->load_seconds += clock_seconds() - resumed;
    log_line(LOG_INFO, "loaded %s in %.2f s", test->model_path, test->load_seconds);
    return true;
}

static bool bench_run(const BenchPlan *plan, const char *name, const Checkpoint *checkpoint, BenchReport *report,
                      Error *err) {
    Measurement test = {.model_path = name, .checkpoint = checkpoint, .repetitions = plan->repetitions};
    EngineOptions options = plan->engine;
    options.parallel = largest(&plan->rows);      // which bounds a step's output rows
    if (plan->apart && checkpoint->config.window) // each sequence's ring of pages must hold a step
        options.step_rows = DEFAULT_STEP_ROWS;
    int longest = MAX(largest(&plan->prompts), largest(&plan->generations) + options.parallel - 1);
    for (int i = 0; i + 1 < plan->pairs.count; i += 2)
        longest = MAX(longest, plan->pairs.values[i] + plan->pairs.values[i + 1]);
    options.context = largest(&plan->depths) + longest + 2;
    Subject subject = {.sequences = plan->apart ? options.parallel : 1,
                       .sequence_pages = DIVIDE_UP(options.context, PAGE_TOKENS)};
    const int tokens = options.context + subject.sequences, pages = subject.sequences * subject.sequence_pages;
    subject.tokens = calloc((size_t)tokens + 2 * (size_t)pages, sizeof(int32_t));
    if (!subject.tokens)
        return FAIL_MEMORY(err);
    subject.pages = subject.tokens + tokens;
    subject.window_pages = subject.pages + pages;
    for (int i = 0; i < tokens; i++)
        subject.tokens[i] = (int32_t)((i + 1) * 2654435761ULL % (uint64_t)checkpoint->config.vocabulary);
    for (int i = 0; i < pages; i++)
        subject.pages[i] = i;
    bool ok = true;
    for (int i = 0; ok && i < plan->threads.count; i++) {
        options.threads = plan->threads.values[i];
        ok = load(&subject.runner, &options, plan->skips_ceilings, &test, err) &&
             run_tests(&subject, plan, &test, report, err);
        runner_close(&subject.runner);
    }
    free(subject.tokens);
    return ok;
}

bool bench_checkpoint(const BenchPlan *plan, const char *name, Checkpoint *checkpoint, BenchReport *report,
                      Error *err) {
    const bool ok =
        checkpoint && checkpoint_check_head(checkpoint, err) && bench_run(plan, name, checkpoint, report, err);
    checkpoint_close(checkpoint);
    return ok;
}
