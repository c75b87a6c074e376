// heron bench: prefill and decode speed, with llama-bench's flags and its way of measuring.
#include "cli/bench.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/pool.h"
#include "cli/args.h"
#include "cli/commands.h"
#include "cli/locate.h"
#include "cli/override_flags.h"
#include "engine/runner.h"

enum { MAX_VALUES = 256, MAX_TOKENS = MAX_CONTEXT / 2 };

typedef struct {
    int values[MAX_VALUES];
    int count;
    int lowest, highest;
} Numbers;

typedef struct {
    Buffer models; // separated by commas
    Numbers prompts, generations, depths, threads;
    int repetitions;
    ConfigOverrides overrides;
} Plan;

static bool read_number(const char **text, long lowest, long highest, long *out) {
    char *end;
    *out = strtol(*text, &end, 10);
    const bool ok = end != *text && *out >= lowest && *out <= highest;
    *text = end;
    return ok;
}

// Appends a comma list of N, FIRST-LAST, FIRST-LAST+STEP and FIRST-LAST*FACTOR.
static bool parse_numbers(const char *text, void *value, Error *err) {
    Numbers *list = value;
    const char *at = text;
    do {
        long first = 0, last = 0, step = 1, factor = 1;
        bool ok = read_number(&at, list->lowest, list->highest, &first);
        last = first;
        if (ok && *at == '-') {
            at++;
            ok = read_number(&at, first, list->highest, &last);
        }
        if (ok && *at == '+') {
            at++;
            ok = read_number(&at, 1, list->highest, &step);
        } else if (ok && *at == '*') {
            at++;
            step = 0;
            ok = first > 0 && read_number(&at, 2, list->highest, &factor);
        }
        if (!ok || (*at && *at != ','))
            return FAIL(err, ERROR_INVALID, "expected numbers or ranges from %d to %d, not '%s'", list->lowest,
                        list->highest, text);
        for (long number = first; number <= last; number = number * factor + step) {
            if (list->count == MAX_VALUES)
                return FAIL(err, ERROR_LIMIT, "more than %d values", MAX_VALUES);
            list->values[list->count++] = (int)number;
        }
    } while (*at++);
    return true;
}

static bool parse_models(const char *text, void *value, Error *err) {
    Buffer *models = value;
    buffer_printf(models, "%s%s", models->length ? "," : "", text);
    return !models->failed || FAIL_MEMORY(err);
}

static bool parse_format(const char *text, void *value, Error *err) {
    *(bool *)value = strcmp(text, "json") == 0;
    return *(bool *)value || strcmp(text, "md") == 0 || FAIL(err, ERROR_INVALID, "expected md or json, not '%s'", text);
}

static void default_to(Numbers *list, int value) {
    if (!list->count)
        list->values[list->count++] = value;
}

static int largest(const Numbers *list) {
    int result = 0;
    for (int i = 0; i < list->count; i++)
        result = MAX(result, list->values[i]);
    return result;
}

// One sequence, which each run extends from the same depth.
typedef struct {
    Runner runner;
    int32_t *tokens, *pages;
} Subject;

enum { DEPTH_SLOT, RUN_SLOT };

// Extends the sequence to `end` in steps of `rows`. Only a generation needs logits before its last step.
static bool run_to(Subject *subject, Cursor *cursor, int end, int rows, Error *err) {
    Step *step = subject->runner.step;
    while (cursor->position < end) {
        step_clear(step);
        step_add_span(step, cursor, subject->tokens + cursor->position, MIN(rows, end - cursor->position));
        if (rows == 1 || cursor->position == end)
            step_pick(step, step->row_count - 1);
        if (!runner_step(&subject->runner, err))
            return false;
    }
    return true;
}

// The first run, which warms the caches and is not counted, is cut short for a generation.
static bool measure(Subject *subject, Cursor at_depth, Measurement *test, Error *err) {
    at_depth.write_slot = RUN_SLOT;
    for (int run = -1; run < test->repetitions; run++) {
        Cursor cursor = at_depth;
        const int count = test->prompt ? test->prompt : run < 0 ? 1 : test->generated;
        const double start = clock_seconds();
        if (!run_to(subject, &cursor, test->depth + count, test->prompt ? MAX_STEP_ROWS : 1, err))
            return false;
        if (run >= 0)
            test->seconds[run] = clock_seconds() - start;
    }
    return true;
}

static bool run_tests(Subject *subject, const Plan *plan, Measurement *test, Report *report, Error *err) {
    const int prompts = plan->prompts.count;
    test->kernels = subject->runner.hardware.kernels.name;
    test->threads = subject->runner.hardware.threads;
    for (int d = 0; d < plan->depths.count; d++) {
        Cursor cursor = {0, subject->pages, NO_SLOT, DEPTH_SLOT};
        test->depth = plan->depths.values[d];
        if (!run_to(subject, &cursor, test->depth, MAX_STEP_ROWS, err))
            return false;
        for (int i = 0; i < prompts + plan->generations.count; i++) {
            test->prompt = i < prompts ? plan->prompts.values[i] : 0;
            test->generated = i < prompts ? 0 : plan->generations.values[i - prompts];
            if (test->prompt + test->generated > 0 &&
                !(measure(subject, cursor, test, err) && report_add(report, test, err)))
                return false;
        }
    }
    return true;
}

static bool bench_checkpoint(const Plan *plan, Measurement *test, Report *report, Error *err) {
    const int context = largest(&plan->depths) + MAX(largest(&plan->prompts), largest(&plan->generations)) + 2;
    Subject subject = {.tokens = calloc(2 * (size_t)context, sizeof(int32_t))};
    if (!subject.tokens)
        return FAIL_MEMORY(err);
    subject.pages = subject.tokens + context;
    for (int i = 0; i < context; i++) {
        subject.tokens[i] = (int32_t)((i + 1) * 2654435761ULL % (uint64_t)test->checkpoint->config.vocabulary);
        subject.pages[i] = i;
    }
    bool ok = true;
    for (int i = 0; ok && i < plan->threads.count; i++) {
        const EngineOptions options = {
            .context = context, .parallel = 1, .threads = plan->threads.values[i], .kernels = getenv("HERON_KERNELS")};
        ok = runner_plan(&subject.runner, test->checkpoint, &options, err) &&
             runner_load(&subject.runner, test->checkpoint, err) && run_tests(&subject, plan, test, report, err);
        runner_close(&subject.runner);
    }
    free(subject.tokens);
    return ok;
}

static bool bench_models(Plan *plan, Report *report, Error *err) {
    bool ok = plan->models.length || FAIL(err, ERROR_INVALID, "name a model; see 'heron bench --help'");
    for (char *rest = plan->models.data; ok && rest;) {
        Measurement test = {.model_path = strsep(&rest, ","), .repetitions = plan->repetitions};
        Buffer path = {0};
        Checkpoint *checkpoint = locate_model(test.model_path, true, &path, err)
                                     ? checkpoint_open_with(path.data, &plan->overrides, err)
                                     : NULL;
        test.checkpoint = checkpoint;
        ok = checkpoint && bench_checkpoint(plan, &test, report, err);
        checkpoint_close(checkpoint);
        buffer_free(&path);
    }
    return ok;
}

bool command_bench(int argc, char **argv, Error *err) {
    Plan plan = {
        .prompts = {.highest = MAX_TOKENS},
        .generations = {.highest = MAX_TOKENS},
        .depths = {.highest = MAX_TOKENS},
        .threads = {.lowest = 1, .highest = MAX_THREADS},
        .repetitions = 5,
    };
    Report report = {0};
    const Flag flags[] = {
        {"-m, --model", "MODEL", "a model to measure", FLAG_CUSTOM, &plan.models, .parse = parse_models},
        {"-p, --n-prompt", "N", "tokens of prompt to time, 0 for none (default: 512)", FLAG_CUSTOM, &plan.prompts,
         .parse = parse_numbers},
        {"-n, --n-gen", "N", "tokens to generate, 0 for none (default: 128)", FLAG_CUSTOM, &plan.generations,
         .parse = parse_numbers},
        {"-d, --n-depth", "N", "tokens already in the context (default: 0)", FLAG_CUSTOM, &plan.depths,
         .parse = parse_numbers},
        {"-t, --threads", "N", "threads (default: one for each physical core)", FLAG_CUSTOM, &plan.threads,
         .parse = parse_numbers},
        {"-r, --repetitions", "N", "timed runs of each test (default: 5)", FLAG_INT, &plan.repetitions, .minimum = 1,
         .maximum = MAX_REPETITIONS},
        {"-o, --output", "md|json", "a Markdown table, or JSON with llama-bench's field names (default: md)",
         FLAG_CUSTOM, &report.json, .parse = parse_format},
        OVERRIDE_FLAGS(plan.overrides),
        {0},
    };
    const Command command = {
        .name = "bench",
        .operands = "MODEL",
        .description = "Measures prefill (pp) and decode (tg) in tokens a second, as llama-bench does: the forward\n"
                       "pass alone, without tokenising or sampling. For decode it also gives the GB/s of weights\n"
                       "read, to set beside the machine's memory bandwidth.\n\n"
                       "-m, -p, -n, -d and -t take comma lists and may be repeated; every combination runs. Numbers\n"
                       "may be ranges: 1-4, 0-4096+1024, 1-16*2. HERON_KERNELS=avx2 picks a lower kernel set.",
        .examples = "  heron bench model.gguf\n"
                    "  heron bench -m a.gguf,b.gguf -p 0 -n 64 -d 0,8192 -o json",
        .flags = flags,
        .max_operands = 1,
    };
    const char *operands[MAX_OPERANDS];
    bool ok = args_parse(&command, argc, argv, operands, err) &&
              (!operands[0] || parse_models(operands[0], &plan.models, err));
    default_to(&plan.prompts, 512);
    default_to(&plan.generations, 128);
    default_to(&plan.depths, 0);
    default_to(&plan.threads, 0);
    ok = ok && bench_models(&plan, &report, err);
    report_end(&report);
    buffer_free(&plan.models);
    return ok;
}
