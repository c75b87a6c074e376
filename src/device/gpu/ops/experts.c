// The experts op: six launches, whatever the rows choose.
#include "device/gpu/ops.h"

_Static_assert(EXPERT_ALIGNMENT % PANEL_OUTPUTS == 0, "no panel has rows of two experts");

// With this many rows there are blocks enough, and each need not count all the routes for a single group.
enum { ROWS_FOR_WHOLE_BLOCKS = 32 };

// Each expert, and the shared one, may leave a tile part empty.
static int most_tiles(int routes, int experts) {
    return MIN(routes, routes / TILE_INPUT_ROWS + experts + 1);
}

void gpu_experts_scratch(const DeviceLimits *limits, size_t *bytes) {
    const ExpertLimits *experts = &limits->experts;
    const int routes = experts->count ? limits->rows * (experts->used + 1) : 0;
    const size_t tiles = (size_t)most_tiles(routes, experts->count);
    bytes[SCRATCH_ROUTING] = routes ? sizeof(int32_t) * (3 * routes + 1) + sizeof(ExpertTile) * tiles : 0;
    bytes[SCRATCH_EXPERT_PRODUCTS] = sizeof(float) * routes * MAX(experts->columns, 2 * experts->width);
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++) {
        const Form form = form_for(layout);
        const size_t wanted = tiles * groups_of(MAX(experts->columns, experts->width)) * record_bytes(form);
        if (experts->layouts >> layout & 1)
            bytes[SCRATCH_FORMS + form] = MAX(bytes[SCRATCH_FORMS + form], wanted);
    }
}

static Routing routing_in_scratch(const Gpu *gpu, int routes) {
    int32_t *words = gpu->scratch[SCRATCH_ROUTING];
    return (Routing){
        .experts = words,
        .items = words + routes,
        .weights = (float *)(words + 2 * routes),
        .tile_count = words + 3 * routes,
        .tiles = (ExpertTile *)(words + 3 * routes + 1),
    };
}

// Adds a stack of matrices, each of so many outputs, to a bank's pass.
static void add_product(const Gpu *gpu, ExpertPass *pass, int index, const DeviceMatrix *stack, int outputs) {
    const Form form = form_for(layout_of(stack->type));
    pass->prepared.forms[form] = gpu->scratch[SCRATCH_FORMS + form];
    pass->prepared.columns = stack->columns;
    pass->products[index] = (GpuProduct){
        .weights = stack->panels,
        .input = pass->prepared.forms[form],
        .output = (float *)gpu->scratch[SCRATCH_EXPERT_PRODUCTS] + index * outputs,
        .outputs = outputs,
        .panels = outputs / PANEL_OUTPUTS,
        .layout = layout_of(stack->type),
        .palette = palette_of(stack),
    };
}

static void multiply(const Gpu *gpu, const ExpertsArguments *arguments, int outputs, int products) {
    queue_launch(gpu->queue, KERNEL_experts_multiply,
                 grid_of(DIVIDE_UP(outputs, EXPERT_WAVES * PANEL_OUTPUTS),
                         most_tiles(arguments->rows * arguments->choices, arguments->experts), products),
                 arguments);
}

// Fills in everything but the banks' passes.
static ExpertsArguments arguments_of(const Gpu *gpu, const ExpertsOp *op) {
    const ExpertBank *routed = &op->banks[BANK_ROUTED], *shared = &op->banks[BANK_SHARED];
    ASSUME(routed->gate || shared->gate);
    ExpertsArguments a = {
        .routed_scores = routed->gate ? floats_of(routed->scores) : NULL,
        .shared_scores = shared->gate ? floats_of(shared->scores) : NULL,
        .input = floats_of(op->input),
        .norm = floats_of(op->norm),
        .products = gpu->scratch[SCRATCH_EXPERT_PRODUCTS],
        .output = floats_of(op->output),
        .experts = routed->gate ? op->config.count : 0,
        .used = op->config.used,
        .renormalizes = op->config.renormalizes,
        .rows = op_rows(gpu->step, op->output_rows_only),
        .choices = (routed->gate ? op->config.used : 0) + (shared->gate ? 1 : 0),
        .columns = (routed->gate ? routed : shared)->gate->columns,
        .epsilon = op->epsilon,
        .adds = op->epilogue == EPILOGUE_ADD,
    };
    a.routing = routing_in_scratch(gpu, a.rows * a.choices);
    a.shares = a.rows < ROWS_FOR_WHOLE_BLOCKS ? a.choices * groups_of(a.columns) : 1;
    return a;
}

void gpu_experts(Device *device, const Op *op) {
    const Gpu *gpu = (Gpu *)device;
    ExpertsArguments up = arguments_of(gpu, &op->experts), down = up;
    int width = 0;
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &op->experts.banks[kind];
        if (!bank->gate)
            continue;
        add_product(gpu, &up.banks[kind], 0, bank->gate, bank->down->columns);
        add_product(gpu, &up.banks[kind], 1, bank->up, bank->down->columns);
        add_product(gpu, &down.banks[kind], 0, bank->down, up.columns);
        width = MAX(width, bank->down->columns);
    }
    for (BankKind kind = 0; kind < BANKS; kind++) {
        up.banks[kind].prepared.groups = groups_of(up.columns);
        down.banks[kind].prepared.groups = groups_of(width);
    }
    up.product_floats = down.product_floats = MAX(up.columns, 2 * width);

    queue_launch(gpu->queue, KERNEL_experts_choose, grid_of(up.rows, 1, 1), &up);
    queue_launch(gpu->queue, KERNEL_experts_sort, grid_of(up.shares, up.rows, 1), &up);
    multiply(gpu, &up, width, 2);
    queue_launch(gpu->queue, KERNEL_experts_activate, grid_of(up.rows * up.choices, groups_of(width), 1), &down);
    multiply(gpu, &down, up.columns, 1);
    queue_launch(gpu->queue, KERNEL_experts_combine, grid_of(groups_of(up.columns), up.rows, 1), &down);
}
