#include "engine/runner.h"

#include <stdlib.h>

#include "device/check/check.h"

static Runner *owner_of(void *member, size_t offset) {
    return (Runner *)((char *)member - offset);
}

static Model *model_of(Storage *storage) {
    return owner_of(storage, offsetof(Runner, storage))->model;
}

static void copy_page(Storage *storage, int from, int to) {
    model_copy_block(model_of(storage), BLOCK_PAGE, from, to);
}

static bool save(Storage *storage, BlockKind kind, int index, void *out) {
    return model_save_block(model_of(storage), kind, index, out);
}

static void load(Storage *storage, BlockKind kind, int index, const void *in) {
    model_load_block(model_of(storage), kind, index, in);
}

static const float *fetch_logits(Outputs *outputs, int pick, Error *err) {
    Runner *runner = owner_of(outputs, offsetof(Runner, outputs));
    return model_read_logits(runner->model, pick, runner->row, err) ? runner->row : NULL;
}

// With a GPU, the CPU is opened too, for the layers that are left to it.
static bool open_devices(Runner *runner, int layers, const EngineOptions *options, Error *err) {
    const Hardware *hardware = &runner->hardware;
    Placement *placement = &runner->placement;
    placement->device = hardware_new_device(hardware, hardware->driver, err);
    if (!placement->device || !hardware->driver)
        return placement->device;
    placement->front = hardware_new_device(hardware, false, err);
    placement->front_layers = options->gpu_layers > 0 ? MAX(0, layers - options->gpu_layers) : 0;
    return placement->front;
}

bool runner_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    *runner = (Runner){.outputs.logits = fetch_logits,
                       .vocabulary = checkpoint->config.vocabulary,
                       .selects_on_host = options->selects_on_host};
    if (!hardware_open(&runner->hardware, options, err) ||
        !open_devices(runner, checkpoint->config.layers, options, err))
        return false;
    const Driver *driver = runner->hardware.driver;
    const MemoryBudget budget = memory_budget(options, driver ? &driver->info : NULL);
    EngineOptions planned = *options;
    if (options->unfused_gdn) // which cannot replay
        planned.speculation.types = 0;
    if (!plan_make(checkpoint, runner->placement, &planned, budget, &runner->plan, err))
        return false;
    const MemoryPlan *plan = &runner->plan;
    runner->storage =
        (Storage){{plan_block_bytes(plan, BLOCK_PAGE), plan_block_bytes(plan, BLOCK_SLOT)}, copy_page, save, load};
    return true;
}

static Device *open_for_check(void *hardware, Error *err) {
    Hardware unprofiled = *(const Hardware *)hardware;
    unprofiled.profile = (ProfileSettings){0};
    return hardware_new_device(&unprofiled, true, err);
}

bool runner_load(Runner *runner, const Checkpoint *checkpoint, Error *err) {
    const MemoryPlan *plan = &runner->plan;
    const ModelLimits limits = plan_limits(plan);
    runner->step = step_new(plan->parallel * DIVIDE_UP(plan->context, PAGE_TOKENS));
    runner->selections = calloc((size_t)limits.picks, sizeof *runner->selections);
    runner->row = calloc((size_t)runner->vocabulary, sizeof *runner->row);
    if (!runner->step || !runner->selections || !runner->row)
        return FAIL_MEMORY(err);
    if (runner->hardware.driver &&
        !device_check_model(&(CheckTarget){open_for_check, &runner->hardware, true}, checkpoint, err))
        return false;
    runner->model = model_load(checkpoint, runner->placement, &limits, err);
    return runner->model != NULL;
}

void runner_close(Runner *runner) {
    model_free(runner->model);
    if (runner->placement.device)
        runner->placement.device->close(runner->placement.device);
    if (runner->placement.front)
        runner->placement.front->close(runner->placement.front);
    hardware_close(&runner->hardware);
    free(runner->step);
    free(runner->selections);
    free(runner->row);
}

const float *runner_step(Runner *runner, Error *err) {
    model_submit(runner->model, runner->step, (Selecting){0});
    return model_collect(runner->model, err);
}

Outputs *runner_step_selecting(Runner *runner, int count, bool with_totals, Error *err) {
    if (!runner->selects_on_host) {
        model_submit(runner->model, runner->step, (Selecting){count, SELECTED_CANDIDATES, with_totals});
        runner->outputs.selections = model_collect_best(runner->model, err);
        return runner->outputs.selections ? &runner->outputs : NULL;
    }
    const float *logits = runner_step(runner, err);
    for (int pick = 0; logits && pick < runner->step->pick_count; pick++)
        selection_make(logits + (size_t)pick * runner->vocabulary, count, SELECTED_CANDIDATES, with_totals,
                       &runner->selections[pick]);
    runner->outputs.selections = runner->selections;
    return logits ? &runner->outputs : NULL;
}
