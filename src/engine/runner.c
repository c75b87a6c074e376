#include "engine/runner.h"

#include <stdlib.h>

#include "base/thread.h"
#include "device/cpu/cpu.h"

static void copy_page(Storage *storage, int from, int to) {
    model_copy_block(((Runner *)storage)->model, BLOCK_PAGE, from, to);
}

static void save(Storage *storage, BlockKind kind, int index, void *out) {
    model_save_block(((Runner *)storage)->model, kind, index, out);
}

static void load(Storage *storage, BlockKind kind, int index, const void *in) {
    model_load_block(((Runner *)storage)->model, kind, index, in);
}

bool runner_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    *runner = (Runner){.threads = options->threads > 0 ? options->threads : physical_core_count()};
    CpuKernels kernels;
    if (!cpu_kernels_select(options->kernels, &kernels, err))
        return false;
    runner->kernels = kernels.name;
    runner->device = cpu_open(&kernels, runner->threads, err);
    if (!runner->device || !plan_make(checkpoint, runner->device, options, memory_budget(options), &runner->plan, err))
        return false;
    const size_t *bytes = runner->plan.sizes.block_bytes;
    runner->storage = (Storage){{bytes[BLOCK_PAGE], bytes[BLOCK_SLOT]}, copy_page, save, load};
    return true;
}

bool runner_load(Runner *runner, const Checkpoint *checkpoint, Error *err) {
    const MemoryPlan *plan = &runner->plan;
    const ModelLimits limits = plan_limits(plan);
    runner->step = step_new(plan->parallel * DIVIDE_UP(plan->context, PAGE_TOKENS));
    if (!runner->step)
        return FAIL_MEMORY(err);
    runner->model = model_load(checkpoint, runner->device, &limits, err);
    return runner->model != NULL;
}

void runner_close(Runner *runner) {
    model_free(runner->model);
    if (runner->device)
        runner->device->close(runner->device);
    free(runner->step);
}

const float *runner_step(Runner *runner, Error *err) {
    model_submit(runner->model, runner->step);
    return model_collect(runner->model, err);
}
