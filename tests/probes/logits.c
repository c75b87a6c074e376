// logits MODEL [options]: reads token ids as text, and writes every position's logits as float32.
// logits --list: names the kernel sets.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system_cores.h"
#include "cli/flags/engine_flags.h"
#include "device/cpu/cpu.h"
#include "engine/runner.h"
#include "support/kernel_sets.h"
#include "support/pools.h"

enum { MAX_TOKENS = 8192, PAGES = MAX_TOKENS / PAGE_TOKENS, ROWS = 100 };

static bool find_kernels(const char *name, CpuKernels *kernels, Error *err) {
    for (int i = 0; name && kernel_set(i, kernels); i++)
        if (strcmp(kernels->name, name) == 0)
            return true;
    return cpu_kernels_select(name, kernels, err);
}

static int read_tokens(int32_t *tokens) {
    char word[16];
    int count = 0;
    while (count < ROWS && scanf("%15s", word) == 1)
        tokens[count++] = (int32_t)strtol(word, NULL, 10);
    return count;
}

static bool write_logits(const Checkpoint *checkpoint, Placement placement, Error *err) {
    const int vocabulary = checkpoint->config.vocabulary;
    int32_t pages[PAGES], tokens[ROWS];
    for (int i = 0; i < PAGES; i++)
        pages[i] = PAGES - 1 - i;
    Cursor cursor = {0, pages, NO_STATE, .write_state = 0};
    Step *step = step_new(DEFAULT_STEP_ROWS, PAGES);
    Model *model = model_load(checkpoint, placement,
                              &(ModelLimits){MAX_TOKENS, DEFAULT_STEP_ROWS, PAGES, PAGES, 1, .output_rows = ROWS}, err);
    bool ok = model && (step || FAIL_MEMORY(err));
    for (int count; ok && (count = read_tokens(tokens)) > 0;) {
        ok = cursor.position + count <= MAX_TOKENS || FAIL(err, ERROR_LIMIT, "too many tokens");
        if (!ok)
            break;
        step_clear(step);
        step_add_span(step, &cursor, tokens, count);
        for (int row = 0; row < count; row++)
            step_add_output(step, row);
        model_submit(model, step, (TopKRequest){0});
        const float *logits = model_collect(model, err);
        ok = logits && fwrite(logits, sizeof(float) * vocabulary, (size_t)count, stdout) == (size_t)count;
    }
    model_free(model);
    free(step);
    return ok;
}

// The CPU stands in for several cards at its own speed, so that real models can be divided too.
static bool run_on_cpus(const Checkpoint *checkpoint, const CpuKernels *kernels, const SplitOptions *split,
                        Error *err) {
    Placement placement = {.tensor_parallel = split->mode == SPLIT_BY_TENSOR};
    const int threads = split->shares[1] > 0 ? 1 : usable_core_count();
    bool ok = true;
    for (int i = 0; ok && i < MAX_CARDS && (i == 0 || split->shares[i] > 0); i++) {
        placement.shares[i] = split->shares[i];
        placement.devices[i] = cpu_open(kernels, test_pool(threads), err);
        ok = placement.devices[i];
        placement.count += ok;
    }
    ok = ok && placement_check(&placement, checkpoint, err) && write_logits(checkpoint, placement, err);
    for (int i = 0; i < placement.count; i++)
        placement.devices[i]->close(placement.devices[i]);
    return ok;
}

static bool run(const Checkpoint *checkpoint, const CpuKernels *kernels, const EngineOptions *options, Error *err) {
    Runner runner;
    const bool ok = runner_plan(&runner, checkpoint, options, err) &&
                    (runner.hardware.driver ? write_logits(checkpoint, runner.plan.placement, err)
                                            : run_on_cpus(checkpoint, kernels, &options->split, err));
    runner_close(&runner);
    return ok;
}

int main(int argc, char **argv) {
    CpuKernels kernels = {0};
    if (argc < 2 || strcmp(argv[1], "--list") == 0) {
        for (int i = 0; kernel_set(i, &kernels); i++)
            puts(kernels.name);
        return 0;
    }
    Error err = {0};
    ConfigOverrides overrides = {0};
    EngineOptions options = {MAX_TOKENS, .parallel = 1};
    const char *kernels_name = NULL, *operands[MAX_OPERANDS];
    const Flag flags[] = {
        {"--kernels", "NAME", "the kernel set (default: the best)", FLAG_TEXT, .value = &kernels_name},
        DEVICE_FLAGS(options),
        OVERRIDE_FLAGS(overrides),
        {0},
    };
    const Command command = {"logits", "MODEL",          "Writes the logits of tokens.", "  echo 1 2 | logits MODEL",
                             flags,    .max_operands = 1};
    const bool parsed = args_parse(&command, argc, argv, operands, &err) &&
                        (operands[0] || FAIL(&err, ERROR_INVALID, "MODEL is missing"));
    Checkpoint *checkpoint = parsed ? checkpoint_open_with(operands[0], &overrides, &err) : NULL;
    const bool ok =
        checkpoint && find_kernels(kernels_name, &kernels, &err) && run(checkpoint, &kernels, &options, &err);
    checkpoint_close(checkpoint);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
