// The experts op: route, go up through each row's experts, come down, and combine. kernels/abi.h says what items and
// batches are.
#include "device/gpu/ops.h"

_Static_assert(EXPERT_ALIGNMENT % PANEL_OUTPUTS == 0, "no panel has rows of two experts");

enum { SMALL_STEP_ROWS = TILE_INPUT_ROWS };

// In a larger step, each expert may leave a batch part empty.
static int most_batches(int rows, int used, int experts, bool has_shared) {
    const int chosen = MIN(rows * used, experts);
    return rows <= SMALL_STEP_ROWS ? chosen + has_shared : chosen + (rows * used - chosen) / BATCH_ITEMS;
}

static size_t routing_words(int rows, int used) {
    return (size_t)rows * (2 * used + 2 * (used + 1));
}

void gpu_experts_scratch(const DeviceLimits *limits, size_t *bytes) {
    const ExpertLimits *experts = &limits->experts;
    const int rows = experts->count ? limits->rows : 0;
    const int small_batches = most_batches(MIN(rows, SMALL_STEP_ROWS), experts->used, experts->count, rows);
    const int batches = MAX(small_batches, most_batches(rows, experts->used, experts->count, rows));
    const int items = MAX(small_batches * SMALL_STEP_ROWS, rows * (experts->used + 1));
    bytes[SCRATCH_ROUTING] = sizeof(int32_t) * routing_words(rows, experts->used);
    bytes[SCRATCH_BATCHES] = sizeof(ExpertBatch) * batches;
    bytes[SCRATCH_EXPERT_HIDDEN] = sizeof(float) * items * experts->width;
    bytes[SCRATCH_EXPERT_PRODUCTS] = sizeof(float) * items * experts->columns;
    bytes[SCRATCH_ARRIVALS] = MAX(bytes[SCRATCH_ARRIVALS], sizeof(uint32_t) * groups_of(experts->width) *
                                                               MAX(batches, DIVIDE_UP(rows, TILE_INPUT_ROWS)));
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++)
        if (experts->layouts >> layout & 1) {
            gpu_reserve_forms(layout, rows, experts->columns, bytes);
            gpu_reserve_forms(layout, items, experts->width, bytes);
        }
}

// Some consecutive rows on their way through the op.
typedef struct {
    Gpu *gpu;
    const ExpertsOp *op;
    int first_row; // a multiple of SMALL_STEP_ROWS
    Routing routing;
    Prepared input, hidden;
} Mixture;

static void route(Mixture *mixture, int rows) {
    const Gpu *gpu = mixture->gpu;
    const ExpertBank *routed = &mixture->op->banks[BANK_ROUTED], *shared = &mixture->op->banks[BANK_SHARED];
    const ExpertsConfig config = routed->gate ? mixture->op->config : (ExpertsConfig){0};
    const int routes = rows * config.used;
    int32_t *words = gpu->scratch[SCRATCH_ROUTING];
    mixture->routing = (Routing){
        .experts = words,
        .items = words + routes,
        .weights = (float *)(words + 2 * routes),
        .sources = words + 3 * routes + rows,
        .batches = gpu->scratch[SCRATCH_BATCHES],
        .rows = rows,
        .used = config.used,
        .has_shared = shared->gate != NULL,
        .batch_count = most_batches(rows, config.used, config.count, shared->gate),
    };
    const bool can_follow_scores =
        rows <= BLOCK_WAVES && gpu->routing_offer.slot && queue_is_at(gpu->queue, gpu->routing_offer.mark);
    const RouteArguments arguments = {
        .routing = mixture->routing,
        .routed_scores = routed->gate ? floats_of(routed->scores) + (size_t)mixture->first_row * config.count : NULL,
        .shared_scores = shared->gate ? floats_of(shared->scores) + mixture->first_row : NULL,
        .arrivals = gpu_variant(gpu, KNOB_FUSION) ? gpu->scratch[SCRATCH_ARRIVALS] : NULL,
        .experts = config.count,
        .renormalizes = config.renormalizes,
    };
    if (arguments.arrivals && can_follow_scores)
        *gpu->routing_offer.slot = arguments;
    else
        queue_launch(gpu->queue, KERNEL_experts_choose, grid_of(DIVIDE_UP(rows, BLOCK_WAVES), 1, 1), &arguments);
    if (!arguments.arrivals)
        queue_launch(gpu->queue, KERNEL_experts_sort, grid_of(1, 1, 1), &arguments);
}

// A bank's gate and up, or its down and no second product.
static void set_products(const Mixture *mixture, BankKind kind, bool goes_up, GpuProduct *pair) {
    const Gpu *gpu = mixture->gpu;
    const ExpertBank *bank = &mixture->op->banks[kind];
    if (bank->gate && !goes_up)
        *pair = gpu_product(gpu, bank->down, &mixture->hidden, gpu->scratch[SCRATCH_EXPERT_PRODUCTS],
                            mixture->input.columns);
    for (int i = 0; bank->gate && goes_up && i < 2; i++) {
        pair[i] = gpu_product(gpu, i ? bank->up : bank->gate, &mixture->input, gpu->scratch[SCRATCH_EXPERT_HIDDEN],
                              bank->down->columns);
        pair[i].input += (size_t)(mixture->first_row / TILE_INPUT_ROWS * mixture->input.groups) *
                         record_bytes(form_for(pair[i].format.layout));
        pair[i].output_stride = mixture->hidden.columns;
        pair[i].activation = ACTIVATION_SILU;
    }
}

static Preparation hidden_preparation(const Mixture *mixture) {
    return (Preparation){mixture->gpu->scratch[SCRATCH_EXPERT_HIDDEN], .out = mixture->hidden};
}

static void prepare_hidden(const Mixture *mixture, int shared_items) {
    HiddenArguments arguments = {mixture->routing.batches, hidden_preparation(mixture).input, mixture->hidden,
                                 .shared_items = shared_items, .batch_count = mixture->routing.batch_count};
    for (BankKind kind = 0; kind < BANKS; kind++)
        arguments.widths[kind] = mixture->op->banks[kind].gate ? mixture->op->banks[kind].down->columns : 0;
    queue_launch(mixture->gpu->queue, KERNEL_experts_prepare,
                 grid_of(mixture->hidden.groups, arguments.batch_count + DIVIDE_UP(shared_items, BATCH_ITEMS), 1),
                 &arguments);
}

// One launch serves both banks, whatever their types. Each has two places in `products`.
static FewArguments *launch_small_step(const Mixture *mixture, const GpuProduct *products, bool goes_up, bool gated) {
    const int outputs = (goes_up ? mixture->hidden : mixture->input).columns;
    FewArguments arguments = {
        .matmul = {.rows = mixture->routing.rows,
                   .gated = gated,
                   .batches = mixture->routing.batches,
                   .arrivals = mixture->gpu->scratch[SCRATCH_ARRIVALS]},
        .spread = gpu_few_spread((goes_up ? mixture->input : mixture->hidden).groups, gated, true),
        .reads_items = !goes_up,
    };
    const int blocks = DIVIDE_UP(outputs, arguments.spread * PANEL_OUTPUTS);
    for (int i = 0; i < GPU_PRODUCTS; i++) {
        arguments.matmul.products[i] = products[i];
        arguments.matmul.ends[i] = blocks;
    }
    return queue_launch(mixture->gpu->queue, KERNEL_matmul_few_1, grid_of(blocks, mixture->routing.batch_count, 1),
                        &arguments);
}

// Gives the place in the last launch where that could also combine.
static CombineArguments *run_small_step(const Mixture *mixture) {
    const bool fuses = gpu_variant(mixture->gpu, KNOB_FUSION);
    GpuProduct up[GPU_PRODUCTS] = {0}, down[GPU_PRODUCTS] = {0};
    for (BankKind kind = 0; kind < BANKS; kind++) {
        set_products(mixture, kind, true, &up[2 * kind]);
        set_products(mixture, kind, false, &down[2 * kind]);
    }
    FewArguments *gated = gpu_can_gate(up) && gpu_can_gate(up + 2) ? launch_small_step(mixture, up, true, true) : NULL;
    for (int i = 0; !gated && i < 2; i++) {
        const GpuProduct halves[GPU_PRODUCTS] = {[0] = gpu_half_of_pair(up, i), [2] = gpu_half_of_pair(up + 2, i)};
        launch_small_step(mixture, halves, true, false);
    }
    if (gated && fuses)
        gated->matmul.next = hidden_preparation(mixture);
    else
        prepare_hidden(mixture, 0);
    FewArguments *last = launch_small_step(mixture, down, false, false);
    return fuses && mixture->routing.rows <= MOST_FUSED_ROWS ? &last->combine : NULL;
}

// The shared expert is then an ordinary matmul. Returns whether every launch also prepared its output.
static bool multiply_large_step(const Mixture *mixture, bool goes_up) {
    const Routing *routing = &mixture->routing;
    bool has_prepared = goes_up && gpu_variant(mixture->gpu, KNOB_FUSION);
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const bool is_routed = kind == BANK_ROUTED;
        if (!mixture->op->banks[kind].gate)
            continue;
        GpuMatmul matmul = {.rows = routing->rows, .gated = goes_up, .batches = is_routed ? routing->batches : NULL};
        set_products(mixture, kind, goes_up, matmul.products);
        GpuMatmul *launched =
            gpu_multiply(mixture->gpu, matmul, is_routed && goes_up ? routing->sources : NULL, routing->batch_count);
        has_prepared &= launched != NULL;
        if (has_prepared)
            launched->next = hidden_preparation(mixture);
    }
    return has_prepared;
}

static void run_large_step(const Mixture *mixture) {
    if (!multiply_large_step(mixture, true))
        prepare_hidden(mixture, mixture->routing.has_shared ? mixture->routing.rows : 0);
    multiply_large_step(mixture, false);
}

static CombineArguments *run_rows(Mixture *mixture, int rows) {
    const Gpu *gpu = mixture->gpu;
    route(mixture, rows);
    const CombineArguments combine = {
        .routing = mixture->routing,
        .products = gpu->scratch[SCRATCH_EXPERT_PRODUCTS],
        .output = floats_of(mixture->op->output) + (size_t)mixture->first_row * mixture->input.columns,
        .columns = mixture->input.columns,
        .adds = mixture->op->epilogue == EPILOGUE_ADD,
    };
    CombineArguments *fused = NULL;
    if (rows <= SMALL_STEP_ROWS)
        fused = run_small_step(mixture);
    else
        run_large_step(mixture);
    if (!fused)
        return queue_launch(gpu->queue, KERNEL_experts_combine, grid_of(rows, 1, 1), &combine);
    *fused = combine;
    return fused;
}

// Without matmul_many.h, a large step is taken as several small ones.
void gpu_experts(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const ExpertsOp *own = &op->experts;
    Input input = {floats_of(own->input), op_rows(gpu->step, own->output_rows_only), 0, floats_of(own->norm),
                   .epsilon = own->epsilon};
    if (input.rows == 0)
        return;
    FormSet input_forms = 0, hidden_forms = 0;
    int width = 0;
    for (const ExpertBank *bank = own->banks; bank < own->banks + BANKS; bank++)
        if (bank->gate) {
            input_forms |= forms_for(bank->gate) | forms_for(bank->up);
            hidden_forms |= forms_for(bank->down);
            input.columns = bank->gate->columns;
            width = MAX(width, bank->down->columns);
        }
    Mixture mixture = {gpu, own, .input = gpu_prepare_input(gpu, input, input_forms)};
    mixture.hidden = gpu_next_forms(gpu, hidden_forms, width);
    const int run = gpu_variant(gpu, KNOB_BLOCK_ROWS) ? input.rows : SMALL_STEP_ROWS;
    for (; mixture.first_row < input.rows; mixture.first_row += run) {
        CombineArguments *combine = run_rows(&mixture, MIN(run, input.rows - mixture.first_row));
        if (run >= input.rows)
            gpu_offer_to_prepare(gpu, &combine->next, (Input){combine->output, input.rows, .columns = input.columns},
                                 true);
    }
}
