// The matmul op: one launch to prepare the input, and then one for few rows, or one for each product for many.
#include "device/gpu/ops.h"

_Static_assert((int)MAX_PRODUCTS == (int)GPU_PRODUCTS, "one launch takes all of an op's products");
_Static_assert(SHORTLIST_RUN == MANY_PANELS * PANEL_OUTPUTS, "a run is one wave's panels");

#define ASSERT_IN_ORDER(name) \
    _Static_assert(KERNEL_matmul_many_##name - KERNEL_matmul_many_INT4 == LAYOUT_##name, "a layout finds its kernel");
EACH_LAYOUT(ASSERT_IN_ORDER)

// With this many rows there are blocks enough, and each need not sum a row's squares again for every group.
enum { ROWS_FOR_WHOLE_BLOCKS = 128 };

void gpu_matmul_scratch(const DeviceLimits *limits, size_t *bytes) {
    const size_t tiles = (size_t)DIVIDE_UP(limits->rows, MANY_ROW_TILES * TILE_INPUT_ROWS) * MANY_ROW_TILES;
    for (Form form = 0; form < FORM_COUNT; form++)
        bytes[SCRATCH_FORMS + form] = tiles * groups_of(limits->columns) * record_bytes(form);
}

// A mixer's last kernel holds each value of its output anyway, and saves a launch by preparing them too.
static Prepared *prepared_by_producer(Gpu *gpu, const MatmulOp *op) {
    AttentionArguments *attention = queue_amend(gpu->queue, KERNEL_attention_merge);
    GdnArguments *gdn = queue_amend(gpu->queue, KERNEL_gdn_finish);
    if (op->norm || op->output_rows_only)
        return NULL;
    if (attention && attention->output == floats_of(op->input))
        return &attention->prepared;
    return gdn && gdn->output == floats_of(op->input) ? &gdn->prepared : NULL;
}

static void prepare_input(Gpu *gpu, const MatmulOp *op, int rows, int columns) {
    Prepared wanted = {.columns = columns, .groups = groups_of(columns)};
    for (int i = 0; i < matmul_product_count(op); i++) {
        const Form form = form_for(layout_of(op->products[i].weights->type));
        wanted.forms[form] = gpu->scratch[SCRATCH_FORMS + form];
    }
    Prepared *amendable = prepared_by_producer(gpu, op);
    if (amendable && amendable->columns == columns) {
        *amendable = wanted;
        return;
    }
    const int shares = rows < ROWS_FOR_WHOLE_BLOCKS || !op->norm ? wanted.groups : 1;
    queue_launch(gpu->queue, KERNEL_prepare_input, grid_of(shares, rows, 1),
                 &(PrepareArguments){floats_of(op->input), floats_of(op->norm), op->epsilon, shares, wanted});
}

// Of a gated pair, the first product is activated and stored, and the second multiplies what was stored.
static GpuProduct product_of(const Gpu *gpu, const MatmulOp *op, int index) {
    const Product *product = &op->products[index];
    const bool multiplies = op->epilogue == EPILOGUE_GATED && index == 1;
    const int outputs = matmul_output_width(op, index);
    const Layout layout = layout_of(product->weights->type);
    return (GpuProduct){
        .weights = product->weights->panels,
        .input = gpu->scratch[SCRATCH_FORMS + form_for(layout)],
        .bias = floats_of(product->bias),
        .shortlist = (const int32_t *)op->shortlist,
        .output = floats_of(multiplies ? op->products[0].output : product->output),
        .outputs = outputs,
        .panels = DIVIDE_UP(outputs, PANEL_OUTPUTS),
        .layout = layout,
        .finish = multiplies                     ? FINISH_MULTIPLY
                  : op->epilogue == EPILOGUE_ADD ? FINISH_ADD
                                                 : FINISH_STORE,
        .activation = multiplies ? ACTIVATION_NONE : op->activation,
        .palette = palette_of(product->weights),
    };
}

void gpu_matmul(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const MatmulOp *matmul = &op->matmul;
    const int rows = op_rows(gpu->step, matmul->output_rows_only), columns = matmul->products[0].weights->columns;
    if (rows == 0)
        return;
    prepare_input(gpu, matmul, rows, columns);

    FewArguments few = {
        .rows = rows, .groups = groups_of(columns), .passes = matmul->epilogue == EPILOGUE_GATED ? 2 : 1};
    int panels = 0;
    for (int i = 0; i < matmul_product_count(matmul); i++) {
        const GpuProduct product = few.products[i] = product_of(gpu, matmul, i);
        panels += product.finish == FINISH_MULTIPLY ? 0 : product.panels;
        if (rows > FEW_ROWS)
            queue_launch(gpu->queue, KERNEL_matmul_many_INT4 + product.layout,
                         grid_of(DIVIDE_UP(rows, MANY_ROW_TILES * TILE_INPUT_ROWS),
                                 DIVIDE_UP(product.panels, MANY_WAVES * MANY_PANELS), 1),
                         &(ManyArguments){product, rows, few.groups});
    }
    if (rows <= FEW_ROWS)
        queue_launch(gpu->queue, KERNEL_matmul_few, grid_of(panels, 1, 1), &few);
}
