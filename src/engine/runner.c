#include "engine/runner.h"

#include <stdlib.h>

#include "device/gpu/graph_check.h"
#include "engine/tuning.h"

static Runner *owner_of(void *member, size_t offset) {
    return (Runner *)((char *)member - offset);
}

static Model *model_of(Storage *storage) {
    return owner_of(storage, offsetof(Runner, storage))->model;
}

static void copy(Storage *storage, BlockKind kind, int from, int to) {
    model_copy_block(model_of(storage), kind, from, to);
}

static bool save(Storage *storage, BlockKind kind, int index, void *out) {
    return model_save_block(model_of(storage), kind, index, out);
}

static void load(Storage *storage, BlockKind kind, int index, const void *in) {
    model_load_block(model_of(storage), kind, index, in);
}

static const float *fetch_logits(Outputs *outputs, int output_row, Error *err) {
    Runner *runner = owner_of(outputs, offsetof(Runner, outputs));
    return model_read_logits(runner->model, output_row, runner->row, err) ? runner->row : NULL;
}

// With GPUs, the CPU is opened too, for the layers that are left to it.
static bool open_devices(Runner *runner, int layers, const EngineOptions *options, Error *err) {
    const Hardware *hardware = &runner->hardware;
    Placement *placement = &runner->placement;
    placement->turns = runner->turns;
    for (int i = 0; i < MAX(1, hardware->card_count); i++) {
        placement->devices[i] = hardware_new_device(hardware, hardware->cards[i], err);
        if (!placement->devices[i])
            return false;
        placement->shares[placement->count++] = hardware->shares[i];
    }
    if (!hardware->driver)
        return true;
    placement->tensor_parallel = placement->count > 1 && options->split.mode == SPLIT_BY_TENSOR;
    placement->front = hardware_new_device(hardware, NULL, err);
    placement->front_layers = options->gpu_layers > 0 ? MAX(0, layers - options->gpu_layers) : 0;
    placement->front_expert_layers = MIN(layers, options->cpu_expert_layers);
    return placement->front;
}

static Runner new_runner(const Checkpoint *checkpoint, const EngineOptions *options) {
    return (Runner){.outputs = {.logits = fetch_logits, .width = checkpoint->config.width},
                    .vocabulary = checkpoint->config.vocabulary,
                    .top_k_on_host = options->top_k_on_host};
}

static bool make_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, MemoryBudget budget,
                      Error *err) {
    if (!open_devices(runner, checkpoint->config.layers, options, err))
        return false;
    EngineOptions planned = *options;
    if (options->unfused_gdn) // which cannot replay
        planned.speculation.types = 0;
    if (!plan_make(checkpoint, runner->placement, &planned, budget, &runner->plan, err))
        return false;
    runner->storage = (Storage){.copy = copy, .save = save, .load = load};
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        runner->storage.bytes[kind] = plan_block_bytes(&runner->plan, kind);
    return true;
}

bool runner_plan(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    *runner = new_runner(checkpoint, options);
    const Hardware *hardware = &runner->hardware;
    return hardware_open(&runner->hardware, options, err) &&
           make_plan(runner, checkpoint, options,
                     memory_budget(options->memory_mib, hardware->cards, hardware->card_count), err);
}

bool runner_plan_within(Runner *runner, const Checkpoint *checkpoint, const EngineOptions *options,
                        const Allowance *allowance, Error *err) {
    *runner = new_runner(checkpoint, options);
    runner->hardware = *allowance->hardware;
    runner->turns = allowance->turns;
    return make_plan(runner, checkpoint, options, allowance->budget, err);
}

static bool check_cards(const Hardware *hardware, const Checkpoint *checkpoint, Error *err) {
    Hardware one = *hardware;
    one.profile = (ProfileSettings){0};
    for (int i = 0; i < hardware->card_count; i++) {
        one.driver = hardware->cards[i];
        const CheckTarget target = hardware_check_target(&one);
        LaunchCosts costs;
        if (!gpu_check_graphs(one.driver, &costs, err) || !tuning_settle(&one, err) ||
            !device_check_model(&target, checkpoint, err))
            return hardware->card_count > 1 && FAIL_IN(err, "on %s", one.driver->info.label);
    }
    return hardware_check_exchange(hardware, err);
}

bool runner_load(Runner *runner, const Checkpoint *checkpoint, Error *err) {
    const MemoryPlan *plan = &runner->plan;
    const ModelLimits limits = plan_limits(plan);
    const int tables = plan->parallel * (plan->window ? 2 : 1);
    runner->step = step_new(plan->rows, tables * DIVIDE_UP(plan->context, PAGE_TOKENS));
    runner->top_logits = calloc((size_t)limits.output_rows, sizeof *runner->top_logits);
    runner->row = calloc((size_t)runner->vocabulary, sizeof *runner->row);
    if (checkpoint->config.pooling)
        runner->outputs.hidden = runner->hidden =
            calloc((size_t)plan->rows, sizeof *runner->hidden * checkpoint->config.width);
    if (!runner->step || !runner->top_logits || !runner->row || (checkpoint->config.pooling && !runner->hidden))
        return FAIL_MEMORY(err);
    if (!check_cards(&runner->hardware, checkpoint, err))
        return false;
    runner->model = model_load(checkpoint, plan->placement, &limits, err);
    return runner->model != NULL;
}

void runner_close(Runner *runner) {
    model_free(runner->model);
    for (int i = 0; i < runner->placement.count; i++)
        runner->placement.devices[i]->close(runner->placement.devices[i]);
    if (runner->placement.front)
        runner->placement.front->close(runner->placement.front);
    if (!runner->turns)
        hardware_close(&runner->hardware);
    free(runner->step);
    free(runner->top_logits);
    free(runner->row);
    free(runner->hidden);
}

bool runner_window_ring(const Runner *runner, int sequence, int sequences, int32_t *table) {
    const MemoryPlan *plan = &runner->plan;
    const int ring = plan->device_blocks[BLOCK_WINDOW_PAGE] / sequences;
    for (int number = 0; ring && number < DIVIDE_UP(plan->context, PAGE_TOKENS); number++)
        table[number] = sequence * ring + number % ring;
    return ring >= plan_least_window_pages(plan) - 1; // no snapshot is ever copied
}

const float *runner_step(Runner *runner, Error *err) {
    model_submit(runner->model, runner->step, (TopKRequest){0});
    return model_collect(runner->model, err);
}

static const TopLogits *collect_top_k_on_host(Runner *runner, int count, bool with_totals, Error *err) {
    const float *logits = model_collect(runner->model, err);
    for (int output_row = 0; logits && output_row < runner->step->output_count; output_row++)
        top_logits_make(logits + (size_t)output_row * runner->vocabulary, count, TOP_LOGITS, with_totals,
                        &runner->top_logits[output_row]);
    return logits ? runner->top_logits : NULL;
}

// Hidden states come over in one read, since each read waits for a GPU.
Outputs *runner_step_top_k(Runner *runner, int count, bool with_totals, bool with_hidden, Error *err) {
    const bool on_host = runner->top_k_on_host || runner->plan.encodes; // an encoder has no logits
    model_submit(runner->model, runner->step,
                 on_host ? (TopKRequest){.hidden = with_hidden}
                         : (TopKRequest){count, TOP_LOGITS, with_totals, with_hidden});
    runner->outputs.top_logits =
        on_host ? collect_top_k_on_host(runner, count, with_totals, err) : model_collect_best(runner->model, err);
    const bool ok = runner->outputs.top_logits &&
                    (!with_hidden || model_read_hidden(runner->model, 0, runner->step->row_count, runner->hidden, err));
    return ok ? &runner->outputs : NULL;
}
