// The matmul op, and the choice of a schedule for any products of one input.
#include <string.h>

#include "device/gpu/ops.h"
#include "quant/fold.h"

_Static_assert((int)MAX_PRODUCTS == (int)GPU_PRODUCTS, "one launch takes all of an op's products");
_Static_assert(SHORTLIST_RUN == PAIR_PANELS * PANEL_OUTPUTS, "a run is a pair of panels");

// With fewer blocks than this, F32 has too few waves in matmul_many.h.
enum { LEAST_FLOAT_BLOCKS = 32 };

// So many outputs fill a card with matmul_many.h's blocks, which then pay from half as many rows.
enum { WIDE_OUTPUTS = 24 << 10 };

typedef struct {
    Kernel kernel;
    Format format;
    int rows, outputs;
} BlockShape;

// Each format's, shortest first.
#define LIST_SHAPE(name, layout, folds, shape, rows, outputs) \
    {KERNEL_matmul_##shape##_##name, {layout, folds}, rows, outputs},
#define LIST_SHAPES(unused, name, layout, folds, SHAPES) SHAPES(LIST_SHAPE, name, layout, folds)
static const BlockShape SHAPES[] = {EACH_FORMAT(LIST_SHAPES, )};

static bool same_format(Format a, Format b) {
    return a.layout == b.layout && a.folds == b.folds;
}

// A taller block unpacks less, but needs rows enough to fill the card, and computes all of its padding.
static const BlockShape *choose_shape(const Gpu *gpu, const GpuMatmul *matmul) {
    const BlockShape *chosen = NULL;
    for (const BlockShape *shape = SHAPES; shape < SHAPES + COUNT_OF(SHAPES); shape++) {
        const bool suits = !matmul->batches && shape->rows <= gpu_variant(gpu, KNOB_BLOCK_ROWS) &&
                           matmul->rows > shape->rows && ROUND_UP(matmul->rows, shape->rows) <= matmul->rows * 9 / 8;
        if (same_format(shape->format, matmul->products[0].format) && (!chosen || suits))
            chosen = shape;
    }
    return chosen;
}

// Gives each product a run of blocks that take so many outputs each, and returns how many there are.
static int make_runs(GpuMatmul *matmul, int outputs) {
    int blocks = 0;
    for (int i = 0; i < GPU_PRODUCTS; i++)
        matmul->ends[i] = blocks += matmul->gated && i > 0 ? 0 : DIVIDE_UP(matmul->products[i].outputs, outputs);
    return blocks;
}

// A block with few groups takes more panels, so that all of its waves have work.
int gpu_few_spread(int groups, bool gated, bool has_one_tile) {
    const int ways = MIN(groups <= 2 ? 4 : groups <= 4 ? 2 : 1, has_one_tile ? 4 : 2);
    return MAX(1, ways >> gated);
}

// F32 is the slowest for its size, so it starts first.
static GpuMatmul *launch_few(Gpu *gpu, GpuMatmul matmul, int most_rows) {
    for (int i = 0, floats = 0; i < GPU_PRODUCTS && !matmul.gated; i++)
        if (matmul.products[i].format.layout == LAYOUT_F32) {
            const GpuProduct other = matmul.products[floats];
            matmul.products[floats++] = matmul.products[i];
            matmul.products[i] = other;
        }
    const bool has_one_tile = MIN(matmul.rows, most_rows) <= TILE_INPUT_ROWS;
    const int spread = gpu_few_spread(matmul.products[0].groups, matmul.gated, has_one_tile);
    const Grid grid = grid_of(make_runs(&matmul, spread * PANEL_OUTPUTS),
                              DIVIDE_UP(matmul.rows, has_one_tile ? TILE_INPUT_ROWS : FEW_ROWS), 1);
    FewArguments *launched = queue_launch(gpu->queue, has_one_tile ? KERNEL_matmul_few_1 : KERNEL_matmul_few_4, grid,
                                          &(FewArguments){matmul, .spread = spread});
    if (!matmul.gated && matmul.rows <= BLOCK_WAVES) {
        gpu->routing_offer.slot = &launched->route;
        gpu->routing_offer.mark = queue_mark(gpu->queue);
    }
    return &launched->matmul;
}

// The products have one format.
static GpuMatmul *launch_many(Gpu *gpu, GpuMatmul matmul, const int32_t *sources, int batch_count) {
    const BlockShape *shape = choose_shape(gpu, &matmul);
    const int across = make_runs(&matmul, shape->outputs >> matmul.gated), down = DIVIDE_UP(matmul.rows, shape->rows);
    if (!matmul.batches && shape->format.layout == LAYOUT_F32 && across * down < LEAST_FLOAT_BLOCKS)
        return launch_few(gpu, matmul, TILE_INPUT_ROWS);
    const Grid grid = matmul.batches ? grid_of(across, batch_count, 1) : grid_of(down, across, 1);
    ManyArguments *launched = queue_launch(gpu->queue, shape->kernel, grid, &(ManyArguments){matmul, sources});
    return &launched->matmul;
}

bool gpu_can_gate(const GpuProduct *pair) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both are copies of constants
    return same_format(pair[0].format, pair[1].format) && !memcmp(&pair[0].palette, &pair[1].palette, sizeof(Palette));
}

GpuProduct gpu_half_of_pair(const GpuProduct *pair, int index) {
    GpuProduct half = pair[index];
    half.finish = index ? FINISH_MULTIPLY : FINISH_STORE;
    half.activation = index ? ACTIVATION_NONE : half.activation;
    return half;
}

GpuMatmul *gpu_multiply(Gpu *gpu, GpuMatmul matmul, const int32_t *sources, int batch_count) {
    if (matmul.gated && !gpu_can_gate(matmul.products)) {
        for (int i = 0; i < 2; i++)
            gpu_multiply(
                gpu,
                (GpuMatmul){{gpu_half_of_pair(matmul.products, i)}, .rows = matmul.rows, .batches = matmul.batches},
                sources, batch_count);
        return NULL;
    }
    const bool is_wide = matmul.products[0].outputs << matmul.gated >= WIDE_OUTPUTS;
    const int few_rows = ROUND_UP(gpu_variant(gpu, KNOB_FEW_ROWS) >> is_wide, TILE_INPUT_ROWS);
    matmul.arrivals = gpu->scratch[SCRATCH_ARRIVALS];
    if (!matmul.batches && (matmul.rows <= few_rows || !gpu_variant(gpu, KNOB_BLOCK_ROWS)))
        return launch_few(gpu, matmul, few_rows);
    if (matmul.gated)
        return launch_many(gpu, matmul, sources, batch_count);
    for (int first = 0; first < GPU_PRODUCTS; first++) { // a launch for each format
        GpuMatmul own = {.rows = matmul.rows, .batches = matmul.batches};
        const Format format = matmul.products[first].format;
        for (int i = first, count = 0; i < GPU_PRODUCTS; i++)
            if (matmul.products[i].outputs && same_format(matmul.products[i].format, format)) {
                own.products[count++] = matmul.products[i];
                matmul.products[i].outputs = 0;
            }
        if (own.products[0].outputs)
            launch_many(gpu, own, sources, batch_count);
    }
    return NULL;
}

GpuProduct gpu_product(const Gpu *gpu, const DeviceMatrix *weights, const Prepared *input, float *output, int outputs) {
    const Layout layout = layout_of(weights->type);
    return (GpuProduct){
        .weights = weights->panels,
        .input = input->forms[form_for(layout)],
        .output = output,
        .outputs = outputs,
        .output_stride = outputs,
        .groups = groups_of(weights->columns),
        .input_groups = input->groups,
        .format = {layout, gpu->device.folds_weights && type_folds(weights->type)},
        .palette = palette_of(weights),
    };
}

void gpu_matmul(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const MatmulOp *own = &op->matmul;
    const int rows = op_rows(gpu->step, own->output_rows_only), count = matmul_product_count(own);
    if (rows == 0)
        return;
    FormSet forms = 0;
    for (int i = 0; i < count; i++)
        forms |= forms_for(own->products[i].weights);
    const Input input = {floats_of(own->input), rows,         own->products[0].weights->columns,
                         floats_of(own->norm),  own->epsilon, own->consumes_input};
    const Prepared prepared = gpu_prepare_input(gpu, input, forms);

    GpuMatmul matmul = {.rows = rows, .gated = own->epilogue == EPILOGUE_GATED};
    bool changes_input = false;
    for (int i = 0; i < count; i++) {
        float *output = floats_of(own->products[matmul.gated ? 0 : i].output);
        GpuProduct *product = &matmul.products[i];
        *product = gpu_product(gpu, own->products[i].weights, &prepared, output, matmul_output_width(own, i));
        product->bias = floats_of(own->products[i].bias);
        product->shortlist = (const int32_t *)own->shortlist;
        product->finish = own->epilogue == EPILOGUE_ADD ? FINISH_ADD : FINISH_STORE;
        product->activation = own->activation;
        changes_input |= output == input.values;
    }
    GpuMatmul *launched = gpu_multiply(gpu, matmul, NULL, 0);
    if (!changes_input)
        gpu_keep_input(gpu);

    const Input output = {matmul.products[0].output, rows, .columns = matmul.products[0].outputs};
    const bool can_prepare = matmul.gated ? output.columns % 8 == 0 : count == 1 && rows <= MOST_FUSED_ROWS;
    if (launched && can_prepare && gpu_variant(gpu, KNOB_FUSION))
        gpu_offer_to_prepare(gpu, &launched->next, output, !matmul.gated);
}
