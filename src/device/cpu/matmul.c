// The matmul op: prepare the input's rows once, then share out blocks of rows × runs of panels.
#include "device/cpu/ops.h"

enum {
    // A block of prepared rows stays in the second-level cache while panels stream past it.
    BLOCK_BYTES = 256 << 10,
    MIN_BLOCK_ROWS = 64, // or unfolding a panel's weights would not pay
    MAX_BLOCK_ROWS = 256,
    // Small enough that threads finish together, large enough that claiming a task costs nothing.
    TASK_WEIGHTS_TIMES_ROWS = 64 << 10,
};

_Static_assert(SHORTLIST_RUN % MAX_PANEL_ROWS == 0, "a run is whole panels");

typedef struct {
    alignas(64) float products[2][MAX_BLOCK_ROWS * MAX_PANEL_ROWS];
    float normalized[];
} Scratch;

typedef struct {
    const Cpu *cpu;
    const MatmulOp *op;
    PackedMatrix matrices[MAX_PRODUCTS];
    int rows, columns;
    int padded_rows;
    uint8_t *inputs[INPUT_KIND_COUNT]; // [groups, padded_rows] records; NULL for kinds that no product wants
    int block_rows, task_panels;
    int first_task[MAX_PRODUCTS + 1]; // of each output, within one block of rows
    int outputs;
} Job;

static size_t input_bytes(InputKind kind, int rows, int columns) {
    return ROUND_UP(input_record_bytes(kind) * rows * DIVIDE_UP(columns, GROUP_COLUMNS), 64);
}

ScratchBytes cpu_matmul_scratch(const DeviceLimits *limits) {
    size_t shared = 0;
    for (InputKind kind = 0; kind < INPUT_KIND_COUNT; kind++)
        shared += input_bytes(kind, ROUND_UP(limits->rows, TILE_ROWS), limits->columns);
    return (ScratchBytes){shared, sizeof(Scratch) + sizeof(float) * limits->columns};
}

static void prepare_row(void *context, int row, int thread) {
    const Job *job = context;
    const CpuKernels *kernels = &job->cpu->kernels;
    const float *values = floats_of(job->op->input) + (size_t)row * job->columns;
    if (job->op->norm) {
        Scratch *scratch = thread_scratch(job->cpu, thread);
        kernels->normalize(values, floats_of(job->op->norm), job->columns, 1.0f / (float)job->columns, job->op->epsilon,
                           1, scratch->normalized);
        values = scratch->normalized;
    }
    for (InputKind kind = 0; kind < INPUT_KIND_COUNT; kind++)
        for (int column = 0; job->inputs[kind] && column < job->columns; column += GROUP_COLUMNS) {
            const size_t record = (size_t)(column / GROUP_COLUMNS) * job->padded_rows + row;
            kernels->prepare_input[kind](values + column, MIN(GROUP_COLUMNS, job->columns - column),
                                         job->inputs[kind] + record * input_record_bytes(kind));
        }
}

static void multiply_panel(const Job *job, int product, int panel, int first_row, int rows, float *products,
                           Destination destination) {
    const PackedMatrix *matrix = &job->matrices[product];
    const Matmul *kernel = &job->cpu->kernels.matmul[matrix->layout];
    const size_t record_bytes = input_record_bytes(kernel->input);
    kernel->multiply(&(Panel){
        .weights = matrix->panels + panel * matrix->panel_bytes,
        .strips = matrix->strips,
        .input = job->inputs[kernel->input] + first_row * record_bytes,
        .group_stride = job->padded_rows * record_bytes,
        .rows = rows,
        .products = products,
        .palette = weight_type_info(matrix->type)->palette,
        .destination = destination,
    });
}

// A product's bias from a column on, or NULL.
static const float *bias_from(const Product *product, int column) {
    return product->bias ? floats_of(product->bias) + column : NULL;
}

// The row of the weights that gives a column of the output.
static int source_row(const MatmulOp *op, int column) {
    const int32_t *runs = (const int32_t *)op->shortlist;
    return runs ? runs[column / SHORTLIST_RUN] * SHORTLIST_RUN + column % SHORTLIST_RUN : column;
}

static void run_task(void *context, int index, int thread) {
    const Job *job = context;
    const int tasks_per_block = job->first_task[job->outputs], task = index % tasks_per_block;
    const int first_row = index / tasks_per_block * job->block_rows, rows = MIN(job->block_rows, job->rows - first_row);
    int output = 0;
    while (task >= job->first_task[output + 1])
        output++;
    const Product *product = &job->op->products[output];
    const int width = matmul_output_width(job->op, output), panel_rows = job->cpu->kernels.panel_rows;
    const int first_panel = (task - job->first_task[output]) * job->task_panels;
    Scratch *scratch = thread_scratch(job->cpu, thread);

    for (int panel = first_panel; panel < first_panel + job->task_panels && panel * panel_rows < width; panel++) {
        const int column = panel * panel_rows;
        PanelFinish finish = {
            .epilogue = job->op->epilogue,
            .activation = job->op->activation,
            .products = {scratch->products[0], scratch->products[1]},
            .biases = {bias_from(product, column)},
            .rows = rows,
            .columns = MIN(panel_rows, width - column),
            .destination = {row_of(product->output, first_row, width) + column, (size_t)width},
        };
        if (finish.epilogue == EPILOGUE_GATED) {
            multiply_panel(job, 1, panel, first_row, rows, scratch->products[1], (Destination){0});
            finish.biases[1] = bias_from(&product[1], column);
        }
        multiply_panel(job, output, source_row(job->op, column) / panel_rows, first_row, rows, scratch->products[0],
                       finish.destination);
        job->cpu->kernels.finish_panel(&finish);
    }
}

// Places each kind of input that is wanted in the shared scratch, and returns the bytes that a row takes.
static size_t place_inputs(Job *job) {
    uint8_t *next = job->cpu->shared_scratch;
    size_t row_bytes = 0;
    for (int i = 0; i < matmul_product_count(job->op); i++) {
        const InputKind kind = job->cpu->kernels.matmul[job->matrices[i].layout].input;
        if (!job->inputs[kind]) {
            job->inputs[kind] = next;
            next += input_bytes(kind, job->padded_rows, job->columns);
        }
        row_bytes = MAX(row_bytes, input_bytes(kind, 1, job->columns));
    }
    return row_bytes;
}

// Returns how many tasks there are.
static int plan_tasks(Job *job, size_t row_bytes) {
    const int panel_rows = job->cpu->kernels.panel_rows;
    const int most_rows = MAX(MIN_BLOCK_ROWS, MIN(MAX_BLOCK_ROWS, (int)(BLOCK_BYTES / MAX(row_bytes, 1))));
    const int blocks = DIVIDE_UP(job->rows, most_rows);
    job->block_rows = ROUND_UP(DIVIDE_UP(job->rows, blocks), TILE_ROWS);
    job->task_panels = MAX(1, TASK_WEIGHTS_TIMES_ROWS / (job->columns * panel_rows) / job->rows);
    job->outputs = job->op->epilogue == EPILOGUE_GATED ? 1 : matmul_product_count(job->op);
    for (int i = 0; i < job->outputs; i++) {
        const int panels = DIVIDE_UP(matmul_output_width(job->op, i), panel_rows);
        job->first_task[i + 1] = job->first_task[i] + DIVIDE_UP(panels, job->task_panels);
    }
    return DIVIDE_UP(job->rows, job->block_rows) * job->first_task[job->outputs];
}

void cpu_matmul(Device *device, const Op *op) {
    const Cpu *cpu = (Cpu *)device;
    const MatmulOp *matmul = &op->matmul;
    const int rows = op_rows(cpu->step, matmul->output_rows_only);
    if (rows == 0)
        return;
    Job job = {
        .cpu = cpu,
        .op = matmul,
        .rows = rows,
        .columns = matmul->products[0].weights->columns,
        .padded_rows = ROUND_UP(rows, TILE_ROWS),
    };
    for (int i = 0; i < matmul_product_count(matmul); i++)
        job.matrices[i] = packed_of(cpu, matmul->products[i].weights);
    const int tasks = plan_tasks(&job, place_inputs(&job));
    pool_run(cpu->pool, rows, prepare_row, &job);
    pool_run(cpu->pool, tasks, run_task, &job);
}
