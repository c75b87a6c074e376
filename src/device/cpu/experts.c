// The experts op. Rows are sorted by the experts that they take, so that each expert's weights are read once for all of
// its rows, by the matmul's own kernels. A row's results are added in the order of the experts' numbers.
#include <math.h>
#include <string.h>

#include "device/cpu/ops.h"

enum {
    BATCH_ROWS = 64, // whose inputs stay in the cache while an expert's panels stream past
    MAX_RECORD_BYTES = GROUP_COLUMNS * sizeof(float),
    // Tasks for each thread. On the way down each visits every expert, and few of them keep its runs of memory long.
    TASKS_UP = 16,
    TASKS_DOWN = 2,
};

_Static_assert(EXPERT_ALIGNMENT % MAX_PANEL_ROWS == 0, "no panel has rows of two experts");
_Static_assert(sizeof(QuantizedGroup) <= MAX_RECORD_BYTES, "floats are the widest input");

// The shared expert is numbered after the routed ones.
typedef struct {
    int expert;
    float weight;
} Choice;

// Consecutive routes through one expert.
typedef struct {
    const ExpertBank *bank;
    int expert; // within that
    int first, rows;
} Batch;

typedef struct {
    alignas(64) Choice choices[DEFAULT_STEP_ROWS][MAX_ROW_EXPERTS];
    ExpertRoute routes[MAX_STEP_ROUTES]; // by expert, and then by row
    Batch batches[MAX_EXPERTS + 1 + MAX_STEP_ROUTES / BATCH_ROWS];
} Routing;

typedef struct {
    alignas(64) float products[2][BATCH_ROWS * MAX_PANEL_ROWS];
    uint8_t room[]; // a normalised row; or a batch's records, for the gate and for up
} Scratch;

// Rows as a matmul kernel reads them: [groups, rows] records.
typedef struct {
    uint8_t *start;
    InputKind kind;
    int rows;
} Records;

typedef struct {
    const Cpu *cpu;
    const ExpertsOp *op;
    int rows, columns, choices; // the last for each row
    int width;                  // the larger F
    Routing *routing;
    int batches, routes;
    int runs;                         // that a batch's panels are cut into, for the phase at hand
    Records inputs[INPUT_KIND_COUNT]; // of the step's rows; zeroed for kinds that no matrix wants
    float *hidden;                    // [routes, width]
    Records hidden_records[BANKS];    // of the routes; each bank fills only its own
} Job;

static size_t records_bytes(int rows, int columns) {
    return (size_t)ROUND_UP(rows + TILE_ROWS, TILE_ROWS) * DIVIDE_UP(columns, GROUP_COLUMNS) * MAX_RECORD_BYTES;
}

ScratchBytes cpu_experts_scratch(const ExpertLimits *limits) {
    if (!limits->count)
        return (ScratchBytes){0};
    const int routes = DEFAULT_STEP_ROWS * (limits->used + 1);
    return (ScratchBytes){sizeof(Routing) + INPUT_KIND_COUNT * records_bytes(DEFAULT_STEP_ROWS, limits->columns) +
                              BANKS * records_bytes(routes, limits->width) + sizeof(float) * routes * limits->width,
                          sizeof(Scratch) + 2 * records_bytes(BATCH_ROWS, limits->columns)};
}

static InputKind input_of(const Job *job, const DeviceMatrix *matrix) {
    return job->cpu->kernels.matmul[matrix->packed.layout].input;
}

static uint8_t *record_at(Records records, int group, int row) {
    return records.start + ((size_t)group * records.rows + row) * input_record_bytes(records.kind);
}

static void prepare(const Job *job, const float *values, int columns, Records records, int row) {
    for (int column = 0; column < columns; column += GROUP_COLUMNS)
        job->cpu->kernels.prepare_input[records.kind](values + column, MIN(GROUP_COLUMNS, columns - column),
                                                      record_at(records, column / GROUP_COLUMNS, row));
}

// Best first. Whatever the scores hold, the experts are distinct.
static void choose_routed(const ExpertsConfig *config, const float *scores, Choice *best) {
    for (int expert = 0; expert < config->count; expert++) {
        int place = MIN(expert, config->used);
        for (; place > 0 && scores[expert] > best[place - 1].weight; place--)
            best[place] = best[place - 1]; // the one that drops out lands on the shared expert's place
        best[place] = (Choice){expert, scores[expert]};
    }
    const float peak = best[0].weight;
    float total = 0;
    for (int i = 0; i < (config->renormalizes ? config->used : config->count); i++)
        total += expf((config->renormalizes ? best[i].weight : scores[i]) - peak);
    for (int i = 0; i < config->used; i++)
        best[i].weight = expf(best[i].weight - peak) / total;
}

static void start_row(void *context, int row, int thread) {
    const Job *job = context;
    const ExpertsOp *op = job->op;
    const float *routed = floats_of(op->banks[BANK_ROUTED].scores), *shared = floats_of(op->banks[BANK_SHARED].scores);
    Choice *choices = job->routing->choices[row];
    if (routed)
        choose_routed(op->config, routed + (size_t)row * op->config->count, choices);
    if (shared)
        choices[job->choices - 1] = (Choice){op->config->count, 1 / (1 + expf(-shared[row]))};

    const float *values = floats_of(op->input) + (size_t)row * job->columns;
    if (op->norm) {
        float *normalized = (float *)((Scratch *)thread_scratch(job->cpu, thread))->room;
        job->cpu->kernels.normalize(values, floats_of(op->norm), job->columns, 1.0f / (float)job->columns, op->epsilon,
                                    1, normalized);
        values = normalized;
    }
    for (InputKind kind = 0; kind < INPUT_KIND_COUNT; kind++)
        if (job->inputs[kind].start)
            prepare(job, values, job->columns, job->inputs[kind], row);
    if (op->epilogue == EPILOGUE_STORE)
        memset(floats_of(op->output) + (size_t)row * job->columns, 0, sizeof(float) * job->columns);
}

// A counting sort.
static void sort_routes(Job *job) {
    Routing *routing = job->routing;
    const int routed = job->op->config->count;
    int next[MAX_EXPERTS + 1] = {0};
    for (int row = 0; row < job->rows; row++)
        for (int i = 0; i < job->choices; i++)
            next[routing->choices[row][i].expert]++;
    for (int expert = 0, first = 0; expert <= routed; expert++) {
        const int rows = next[expert];
        const ExpertBank *bank = &job->op->banks[expert < routed ? BANK_ROUTED : BANK_SHARED];
        for (int done = 0; done < rows; done += BATCH_ROWS)
            routing->batches[job->batches++] =
                (Batch){bank, expert < routed ? expert : 0, first + done, MIN(BATCH_ROWS, rows - done)};
        next[expert] = first;
        first += rows;
    }
    for (int row = 0; row < job->rows; row++)
        for (const Choice *choice = routing->choices[row]; choice < routing->choices[row] + job->choices; choice++)
            routing->routes[next[choice->expert]++] = (ExpertRoute){row, choice->weight};
}

// Copies the records of a batch's rows side by side.
static Records gather(const Job *job, const Batch *batch, InputKind kind, uint8_t *room) {
    const Records gathered = {room, kind, ROUND_UP(batch->rows, TILE_ROWS)};
    const ExpertRoute *routes = job->routing->routes + batch->first;
    for (int group = 0; group < DIVIDE_UP(job->columns, GROUP_COLUMNS); group++)
        for (int i = 0; i < batch->rows; i++)
            memcpy(record_at(gathered, group, i), record_at(job->inputs[kind], group, routes[i].row),
                   input_record_bytes(kind));
    return gathered;
}

// `panel` counts through the whole stack.
static void multiply_panel(const Job *job, const DeviceMatrix *stack, int panel, Records input, int first_row, int rows,
                           float *products) {
    const PackedMatrix *matrix = &stack->packed;
    job->cpu->kernels.matmul[matrix->layout].multiply(&(Panel){
        .weights = matrix->panels + panel * matrix->panel_bytes,
        .strips = matrix->strips,
        .input = record_at(input, 0, first_row),
        .group_stride = input.rows * input_record_bytes(input.kind),
        .rows = rows,
        .products = products,
        .palette = weight_type_info(matrix->type)->palette,
    });
}

// hidden = silu(W_gate · u) × W_up · u, for a run of one batch's panels.
static void run_up(void *context, int index, int thread) {
    const Job *job = context;
    const Batch *batch = &job->routing->batches[index / job->runs];
    const ExpertBank *bank = batch->bank;
    const int panel_rows = job->cpu->kernels.panel_rows, panels = bank->down->packed.columns / panel_rows;
    const int run = index % job->runs;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    const Records for_gate = gather(job, batch, input_of(job, bank->gate), scratch->room);
    const Records for_up =
        input_of(job, bank->up) == for_gate.kind
            ? for_gate
            : gather(job, batch, input_of(job, bank->up), scratch->room + records_bytes(BATCH_ROWS, job->columns));

    for (int panel = panels * run / job->runs; panel < panels * (run + 1) / job->runs; panel++) {
        multiply_panel(job, bank->gate, batch->expert * panels + panel, for_gate, 0, batch->rows, scratch->products[0]);
        multiply_panel(job, bank->up, batch->expert * panels + panel, for_up, 0, batch->rows, scratch->products[1]);
        job->cpu->kernels.finish_panel(EPILOGUE_SWIGLU, scratch->products[0], scratch->products[1], batch->rows,
                                       panel_rows, job->hidden + (size_t)batch->first * job->width + panel * panel_rows,
                                       (size_t)job->width);
    }
}

static void prepare_hidden(void *context, int index, int thread) {
    (void)thread;
    const Job *job = context;
    const Batch *batch = &job->routing->batches[index];
    for (int route = batch->first; route < batch->first + batch->rows; route++)
        prepare(job, job->hidden + (size_t)route * job->width, batch->bank->down->packed.columns,
                job->hidden_records[batch->bank - job->op->banks], route);
}

// output += weight × W_down · hidden. A task has a run of the output's columns to itself, and takes every batch in
// turn.
static void run_down(void *context, int run, int thread) {
    const Job *job = context;
    const Routing *routing = job->routing;
    const int panel_rows = job->cpu->kernels.panel_rows, panels = job->columns / panel_rows;
    float *products = ((Scratch *)thread_scratch(job->cpu, thread))->products[0];
    for (const Batch *batch = routing->batches; batch < routing->batches + job->batches; batch++)
        for (int panel = panels * run / job->runs; panel < panels * (run + 1) / job->runs; panel++) {
            multiply_panel(job, batch->bank->down, batch->expert * panels + panel,
                           job->hidden_records[batch->bank - job->op->banks], batch->first, batch->rows, products);
            job->cpu->kernels.scatter_panel(products, routing->routes + batch->first, batch->rows,
                                            floats_of(job->op->output) + panel * panel_rows, (size_t)job->columns);
        }
}

// A kernel reads up to a tile past the last row that it is given.
static Records take_records(uint8_t **next, InputKind kind, int rows, int columns) {
    const Records records = {*next, kind, ROUND_UP(rows + TILE_ROWS, TILE_ROWS)};
    *next += records_bytes(rows, columns);
    return records;
}

static void measure_banks(Job *job) {
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &job->op->banks[kind];
        if (!bank->scores)
            continue;
        job->choices += kind == BANK_ROUTED ? job->op->config->used : 1;
        job->columns = bank->gate->packed.columns;
        job->width = MAX(job->width, bank->down->packed.columns);
    }
    job->routes = job->rows * job->choices;
}

static void place_in_scratch(Job *job) {
    job->routing = (Routing *)job->cpu->shared_scratch;
    uint8_t *next = (uint8_t *)(job->routing + 1);
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &job->op->banks[kind];
        if (!bank->scores)
            continue;
        const InputKind wanted[] = {input_of(job, bank->gate), input_of(job, bank->up)};
        for (size_t i = 0; i < COUNT_OF(wanted); i++)
            if (!job->inputs[wanted[i]].start)
                job->inputs[wanted[i]] = take_records(&next, wanted[i], job->rows, job->columns);
        job->hidden_records[kind] = take_records(&next, input_of(job, bank->down), job->routes, job->width);
    }
    job->hidden = (float *)next;
}

void cpu_experts(Device *device, const ExpertsOp *op) {
    const Cpu *cpu = (Cpu *)device;
    Job job = {cpu, op, .rows = op->output_rows_only ? cpu->step->output_count : cpu->step->row_count};
    measure_banks(&job);
    if (job.routes == 0)
        return;
    place_in_scratch(&job);
    pool_run(cpu->pool, job.rows, start_row, &job);
    sort_routes(&job);
    ASSUME(job.batches > 0);
    job.runs = MIN(DIVIDE_UP(TASKS_UP * cpu->threads, job.batches), job.width / cpu->kernels.panel_rows);
    pool_run(cpu->pool, job.batches * job.runs, run_up, &job);
    pool_run(cpu->pool, job.batches, prepare_hidden, &job);
    job.runs = MIN(TASKS_DOWN * cpu->threads, job.columns / cpu->kernels.panel_rows);
    pool_run(cpu->pool, job.runs, run_down, &job);
}
