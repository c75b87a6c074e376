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

typedef struct {
    PackedMatrix gate, up, down;
} PackedBank;

// Consecutive routes through one expert.
typedef struct {
    BankKind bank;
    int expert; // within its bank
    int first, rows;
} Batch;

typedef struct {
    Choice *choices;     // [rows, choices]
    ExpertRoute *routes; // by expert, and then by row
    Batch *batches;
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
    PackedBank banks[BANKS];
    int rows, columns;
    int choices; // that each row makes
    int width;   // the larger F
    Routing routing;
    int batches, routes;
    int runs;                         // that a batch's panels are cut into, for the phase at hand
    Records inputs[INPUT_KIND_COUNT]; // of the step's rows; zeroed for kinds that no matrix wants
    float *hidden;                    // [routes, width]
    Records hidden_records[BANKS];    // of the routes; each bank fills only its own
} Job;

static size_t records_bytes(int rows, int columns) {
    return (size_t)ROUND_UP(rows + TILE_ROWS, TILE_ROWS) * DIVIDE_UP(columns, GROUP_COLUMNS) * MAX_RECORD_BYTES;
}

// Each expert, and the shared one, may leave a batch part empty.
static size_t routing_bytes(int routes, int experts) {
    const size_t batches = (size_t)routes / BATCH_ROWS + experts + 1;
    return ROUND_UP((sizeof(Choice) + sizeof(ExpertRoute)) * routes + sizeof(Batch) * batches, CACHE_LINE_BYTES);
}

ScratchBytes cpu_experts_scratch(const DeviceLimits *limits) {
    const ExpertLimits *experts = &limits->experts;
    if (!experts->count)
        return (ScratchBytes){0};
    const int routes = limits->rows * (experts->used + 1);
    const size_t inputs = INPUT_KIND_COUNT * records_bytes(limits->rows, experts->columns);
    const size_t hidden = BANKS * records_bytes(routes, experts->width) + sizeof(float) * routes * experts->width;
    return (ScratchBytes){routing_bytes(routes, experts->count) + inputs + hidden,
                          sizeof(Scratch) + 2 * records_bytes(BATCH_ROWS, experts->columns)};
}

static InputKind input_of(const Job *job, const PackedMatrix *matrix) {
    return job->cpu->kernels.matmul[matrix->layout].input;
}

static uint8_t *record_at(Records records, int group, int row) {
    return records.start + ((size_t)group * records.rows + row) * input_record_bytes(records.kind);
}

static void prepare(const Job *job, const float *values, int columns, Records records, int row) {
    for (int column = 0; column < columns; column += GROUP_COLUMNS)
        job->cpu->kernels.prepare_input[records.kind](values + column, MIN(GROUP_COLUMNS, columns - column),
                                                      record_at(records, column / GROUP_COLUMNS, row));
}

// Gives the experts that a row uses, best first. Whatever the scores hold, the experts are distinct.
static void choose_routed(const ExpertsConfig *config, const float *scores, Choice *out) {
    Choice best[MAX_EXPERTS_USED + 1] = {0}; // the one that drops out lands after the last
    for (int expert = 0; expert < config->count; expert++) {
        int place = MIN(expert, config->used);
        for (; place > 0 && scores[expert] > best[place - 1].weight; place--)
            best[place] = best[place - 1];
        best[place] = (Choice){expert, scores[expert]};
    }
    const float peak = best[0].weight;
    float total = 0;
    for (int i = 0; i < (config->renormalizes ? config->used : config->count); i++)
        total += expf((config->renormalizes ? best[i].weight : scores[i]) - peak);
    for (int i = 0; i < config->used; i++)
        out[i] = (Choice){best[i].expert, expf(best[i].weight - peak) / total};
}

static void start_row(void *context, int row, int thread) {
    const Job *job = context;
    const ExpertsOp *op = job->op;
    const ExpertBank *routed = &op->banks[BANK_ROUTED], *shared = &op->banks[BANK_SHARED];
    Choice *choices = job->routing.choices + row * job->choices;
    if (routed->gate)
        choose_routed(&op->config, row_of(routed->scores, row, op->config.count), choices);
    if (shared->gate)
        choices[job->choices - 1] = (Choice){op->config.count, 1 / (1 + expf(-floats_of(shared->scores)[row]))};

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
    const Routing *routing = &job->routing;
    const int routed = job->op->config.count;
    int next[MAX_EXPERTS + 1] = {0};
    for (int i = 0; i < job->routes; i++)
        next[routing->choices[i].expert]++;
    for (int expert = 0, first = 0; expert <= routed; expert++) {
        const int rows = next[expert];
        const BankKind bank = expert < routed ? BANK_ROUTED : BANK_SHARED;
        for (int done = 0; done < rows; done += BATCH_ROWS)
            routing->batches[job->batches++] =
                (Batch){bank, expert < routed ? expert : 0, first + done, MIN(BATCH_ROWS, rows - done)};
        next[expert] = first;
        first += rows;
    }
    const Choice *choice = routing->choices;
    for (int row = 0; row < job->rows; row++)
        for (int i = 0; i < job->choices; i++, choice++)
            routing->routes[next[choice->expert]++] = (ExpertRoute){row, choice->weight};
}

// Copies the records of a batch's rows side by side.
static Records gather(const Job *job, const Batch *batch, InputKind kind, uint8_t *room) {
    const Records gathered = {room, kind, ROUND_UP(batch->rows, TILE_ROWS)};
    const ExpertRoute *routes = job->routing.routes + batch->first;
    for (int group = 0; group < DIVIDE_UP(job->columns, GROUP_COLUMNS); group++)
        for (int i = 0; i < batch->rows; i++)
            memcpy(record_at(gathered, group, i), record_at(job->inputs[kind], group, routes[i].row),
                   input_record_bytes(kind));
    return gathered;
}

// `panel` counts through the whole stack.
static void multiply_panel(const Job *job, const PackedMatrix *matrix, int panel, Records input, int first_row,
                           int rows, float *products) {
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
    const Batch *batch = &job->routing.batches[index / job->runs];
    const PackedBank *bank = &job->banks[batch->bank];
    const int panel_rows = job->cpu->kernels.panel_rows, panels = bank->down.columns / panel_rows;
    const int run = index % job->runs;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    const Records for_gate = gather(job, batch, input_of(job, &bank->gate), scratch->room);
    const Records for_up =
        input_of(job, &bank->up) == for_gate.kind
            ? for_gate
            : gather(job, batch, input_of(job, &bank->up), scratch->room + records_bytes(BATCH_ROWS, job->columns));

    for (int panel = panels * run / job->runs; panel < panels * (run + 1) / job->runs; panel++) {
        multiply_panel(job, &bank->gate, batch->expert * panels + panel, for_gate, 0, batch->rows,
                       scratch->products[0]);
        multiply_panel(job, &bank->up, batch->expert * panels + panel, for_up, 0, batch->rows, scratch->products[1]);
        job->cpu->kernels.finish_panel(&(PanelFinish){
            .epilogue = EPILOGUE_GATED,
            .activation = ACTIVATION_SILU,
            .products = {scratch->products[0], scratch->products[1]},
            .rows = batch->rows,
            .columns = panel_rows,
            .destination = {job->hidden + (size_t)batch->first * job->width + panel * panel_rows, (size_t)job->width},
        });
    }
}

static void prepare_hidden(void *context, int index, int thread) {
    (void)thread;
    const Job *job = context;
    const Batch *batch = &job->routing.batches[index];
    for (int route = batch->first; route < batch->first + batch->rows; route++)
        prepare(job, job->hidden + (size_t)route * job->width, job->banks[batch->bank].down.columns,
                job->hidden_records[batch->bank], route);
}

// output += weight × W_down · hidden. A task has a run of the output's columns to itself, and takes every batch in
// turn.
static void run_down(void *context, int run, int thread) {
    const Job *job = context;
    const Routing *routing = &job->routing;
    const int panel_rows = job->cpu->kernels.panel_rows, panels = job->columns / panel_rows;
    float *products = ((Scratch *)thread_scratch(job->cpu, thread))->products[0];
    for (const Batch *batch = routing->batches; batch < routing->batches + job->batches; batch++)
        for (int panel = panels * run / job->runs; panel < panels * (run + 1) / job->runs; panel++) {
            multiply_panel(job, &job->banks[batch->bank].down, batch->expert * panels + panel,
                           job->hidden_records[batch->bank], batch->first, batch->rows, products);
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
        if (!bank->gate)
            continue;
        job->banks[kind] = (PackedBank){packed_of(job->cpu, bank->gate), packed_of(job->cpu, bank->up),
                                        packed_of(job->cpu, bank->down)};
        job->choices += kind == BANK_ROUTED ? job->op->config.used : 1;
        job->columns = bank->gate->columns;
        job->width = MAX(job->width, bank->down->columns);
    }
    job->routes = job->rows * job->choices;
}

static void place_in_scratch(Job *job) {
    Routing *routing = &job->routing;
    routing->choices = (Choice *)job->cpu->shared_scratch;
    routing->routes = (ExpertRoute *)(routing->choices + job->routes);
    routing->batches = (Batch *)(routing->routes + job->routes);
    uint8_t *next = job->cpu->shared_scratch + routing_bytes(job->routes, job->cpu->device.limits.experts.count);
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const PackedBank *bank = &job->banks[kind];
        if (!job->op->banks[kind].gate)
            continue;
        const InputKind wanted[] = {input_of(job, &bank->gate), input_of(job, &bank->up)};
        for (size_t i = 0; i < COUNT_OF(wanted); i++)
            if (!job->inputs[wanted[i]].start)
                job->inputs[wanted[i]] = take_records(&next, wanted[i], job->rows, job->columns);
        job->hidden_records[kind] = take_records(&next, input_of(job, &bank->down), job->routes, job->width);
    }
    job->hidden = (float *)next;
}

void cpu_experts(Device *device, const Op *op) {
    const Cpu *cpu = (Cpu *)device;
    Job job = {cpu, &op->experts, .rows = op_rows(cpu->step, op->experts.output_rows_only)};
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
