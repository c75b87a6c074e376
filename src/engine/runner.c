#include "engine/runner.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "device/cpu/cpu.h"

bool runner_open(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    const int context = options->context ? options->context : MIN(config->trained_context, DEFAULT_CONTEXT);
    const int threads = options->threads ? options->threads : physical_core_count();
    const int pages = DIVIDE_UP(context, PAGE_TOKENS);
    *runner = (Runner){0};
    CpuKernels kernels;
    if (!cpu_kernels_select(options->kernels, &kernels, err))
        return false;
    runner->info = (EngineInfo){context, threads, kernels.name};

    runner->step = step_new(pages);
    runner->pages = calloc((size_t)pages, sizeof *runner->pages);
    runner->history.tokens = calloc((size_t)context, sizeof *runner->history.tokens);
    if (!runner->step || !runner->pages || !runner->history.tokens)
        return FAIL_MEMORY(err);
    for (int i = 0; i < pages; i++)
        runner->pages[i] = i;
    runner->history.recurrent = config->gdn.value_heads > 0;
    history_clear(&runner->history);

    runner->device = cpu_open(&kernels, threads, err);
    if (runner->device)
        runner->model = model_load(checkpoint, runner->device, &(ModelLimits){context, pages, HISTORY_SLOTS, 1}, err);
    return runner->model != NULL;
}

void runner_close(Runner *runner) {
    model_free(runner->model);
    if (runner->device)
        runner->device->close(runner->device);
    free(runner->step);
    free(runner->pages);
    free(runner->history.tokens);
}

bool runner_extend(Runner *runner, const int32_t *tokens, int count, int snapshot_length, const float **logits,
                   Error *err) {
    History *history = &runner->history;
    Step *step = runner->step;
    step_clear(step);
    step_add_span(step, &(Cursor){history->length, runner->pages, history->slot, LIVE_SLOT}, tokens, count);
    if (history->recurrent && snapshot_length > history->length && snapshot_length <= history->length + count) {
        step->rows[snapshot_length - history->length - 1].save_slot = SNAPSHOT_SLOT;
        history->snapshot_length = snapshot_length;
    }
    if (logits)
        step_pick(step, count - 1);
    memcpy(history->tokens + history->length, tokens, sizeof *tokens * count);
    history->length += count;
    history->slot = LIVE_SLOT;

    model_submit(runner->model, step);
    const float *result = model_collect(runner->model, err);
    if (logits)
        *logits = result;
    return result != NULL;
}
