// The experts op against its formula, and each row's bits against those that it has in other company.
#include <math.h>
#include <string.h>

#include "device/check/ops.h"
#include "device/check/reference.h"
#include "quant/layout.h"
#include "quant/noise.h"

static const float EPSILON = 0.25f; // large enough to show if it is left out
static const double DEVIATIONS = 6; // of the noise that rounding the hidden values to int8 makes

enum { GATE, UP, DOWN, MATRICES };
enum { EXTRA_ROWS = 3 }; // that a step has beside its output rows

typedef struct {
    ExpertsConfig config; // with no experts used, there is only the shared one
    int shared_width;     // 0 for none
    int rows, columns;
    WeightType types[BANKS][MATRICES];
    bool normalized;
    Epilogue epilogue;
} Trial;

// The op, and on the host what it was given.
typedef struct {
    Trial trial;
    ExpertsOp op;
    int experts[BANKS]; // 0 for a bank that is left out
    Weights weights[BANKS][MATRICES];
    float *inputs, *norm, *scores[BANKS];
} Mixture;

// Few different scores make many ties. All rows want the last expert, and none the first.
static float *make_scores(Rig *rig, int rows, int experts) {
    float *scores = rig_allocate(rig, sizeof *scores * rows * experts);
    for (int i = 0; i < rows * experts; i++) {
        const int bias = experts < 3 ? 0 : i % experts == 0 ? -7 : i % experts == experts - 1 ? 6 : 0;
        scores[i] = 0.25f * (float)(noise_below(&rig->seed, 7) - 3 + bias);
    }
    return scores;
}

// The norm only changes signs and each row's scale, so that rounding the input to int8 stays exact.
static Mixture make_mixture(Rig *rig, const Trial *trial) {
    const int columns = trial->columns, widths[BANKS] = {trial->config.width, trial->shared_width};
    Mixture m = {*trial, .experts = {trial->config.used ? trial->config.count : 0, trial->shared_width > 0}};
    rig_open(rig, (DeviceLimits){.rows = trial->rows + EXTRA_ROWS,
                                 .output_rows = trial->rows,
                                 .experts = {trial->config.count, trial->config.used, columns,
                                             MAX(widths[0], widths[1]), UINT32_MAX}});
    m.inputs = exact_inputs(rig, trial->rows, columns);
    m.norm = trial->normalized ? rig_random(rig, (size_t)columns, 0, 1) : NULL;
    for (int i = 0; m.norm && i < columns; i++)
        m.norm[i] = copysignf(0.5f, m.norm[i]);
    m.op = (ExpertsOp){trial->config, .norm = rig_upload(rig, m.norm, (size_t)columns), .epsilon = EPSILON,
                       .epilogue = trial->epilogue};
    for (BankKind kind = 0; kind < BANKS; kind++) {
        if (!m.experts[kind])
            continue;
        const DeviceMatrix *matrices[MATRICES];
        for (int i = 0; i < MATRICES; i++) {
            m.weights[kind][i] =
                rig_weights(rig, trial->types[kind][i], m.experts[kind] * (i == DOWN ? columns : widths[kind]),
                            i == DOWN ? widths[kind] : columns, RANDOM_BYTES);
            matrices[i] = rig_matrix(rig, &m.weights[kind][i]);
        }
        m.scores[kind] = make_scores(rig, trial->rows, m.experts[kind]);
        m.op.banks[kind] = (ExpertBank){NULL, matrices[GATE], matrices[UP], matrices[DOWN]};
    }
    return m;
}

// Runs some of the rows, in place. As output rows, they come with a step of other rows.
static const float *run_rows(Rig *rig, const Mixture *m, int first, int rows, bool output_rows_only) {
    const size_t count = (size_t)rows * m->trial.columns;
    ExpertsOp op = m->op;
    op.output_rows_only = output_rows_only;
    op.input = op.output = rig_output(rig, count);
    rig->device->write(rig->device, op.output, 0, m->inputs + first * m->trial.columns, sizeof(float) * count);
    for (BankKind kind = 0; kind < BANKS; kind++)
        if (m->experts[kind])
            op.banks[kind].scores =
                rig_upload(rig, m->scores[kind] + first * m->experts[kind], (size_t)rows * m->experts[kind]);
    rig_plain_step(rig, output_rows_only ? rows + EXTRA_ROWS : rows);
    for (int row = 0; output_rows_only && row < rows; row++)
        step_add_output(rig->step, row);
    rig_begin(rig);
    rig_queue(rig, (Op){OP_EXPERTS, .experts = op});
    return rig_result(rig, op.output, count);
}

static bool is_chosen(const ExpertsConfig *config, const float *scores, int expert) {
    int ahead = 0;
    for (int other = 0; other < config->count; other++)
        ahead += scores[other] > scores[expert] || (scores[other] == scores[expert] && other < expert);
    return ahead < config->used;
}

// 0 for an expert that the row does not take.
static double weight_of(const Mixture *m, BankKind kind, int row, int expert) {
    const ExpertsConfig *config = &m->trial.config;
    const float *scores = m->scores[kind] + row * m->experts[kind];
    if (kind == BANK_SHARED)
        return 1 / (1 + exp(-(double)scores[0]));
    if (!is_chosen(config, scores, expert))
        return 0;
    double total = 0;
    for (int other = 0; other < config->count; other++)
        total += !config->renormalizes || is_chosen(config, scores, other) ? exp((double)scores[other]) : 0;
    return exp((double)scores[expert]) / total;
}

static double dot(const Weights *weights, int row, const double *values) {
    double sum = 0;
    for (int i = 0; i < weights->columns; i++)
        sum += weights->values[(size_t)row * weights->columns + i] * values[i];
    return sum;
}

// One row's result so far, and the variance that rounding gives it.
typedef struct {
    double *input, *hidden, *sums, *variances;
} Expected;

static void add_expert(const Weights *weights, int expert, double weight, Expected *out) {
    const int columns = weights[GATE].columns, width = weights[DOWN].columns;
    double peak = 0;
    for (int i = 0; i < width; i++) {
        out->hidden[i] = reference_silu(dot(&weights[GATE], expert * width + i, out->input)) *
                         dot(&weights[UP], expert * width + i, out->input);
        peak = fmax(peak, fabs(out->hidden[i]));
    }
    for (int column = 0, row = expert * columns; column < columns; column++, row++) {
        out->sums[column] += weight * dot(&weights[DOWN], row, out->hidden);
        for (int i = 0; i < width; i++) {
            const double step = weight * peak / 127 * weights[DOWN].values[(size_t)row * width + i];
            out->variances[column] += step * step / 12;
        }
    }
}

static void expect_row(Rig *rig, const Mixture *m, int row, const float *got) {
    const int columns = m->trial.columns, width = MAX(m->trial.config.width, m->trial.shared_width);
    double *room = rig_allocate(rig, sizeof *room * (3 * columns + width));
    Expected want = {room, room + 3 * columns, room + columns, room + 2 * columns};
    for (int i = 0; i < columns; i++) {
        want.input[i] = m->inputs[row * columns + i];
        want.sums[i] = m->trial.epilogue == EPILOGUE_ADD ? want.input[i] : 0;
    }
    if (m->norm)
        reference_norm(want.input, m->norm, columns, EPSILON, want.input);
    for (BankKind kind = 0; kind < BANKS; kind++)
        for (int expert = 0; expert < m->experts[kind]; expert++) {
            const double weight = weight_of(m, kind, row, expert);
            if (weight > 0)
                add_expert(m->weights[kind], expert, weight, &want);
        }
    for (int i = 0, at = row * columns; i < columns; i++, at++)
        rig_expect_near(rig, (size_t)at, columns, got[at], want.sums[i],
                        DEVIATIONS * sqrt(want.variances[i]) + 1e-6 * fabs(want.sums[i]));
}

static void run_trial(Rig *rig, const Trial *trial) {
    const int rows = trial->rows, columns = trial->columns;
    rig_subject(rig, "experts, %s, %d rows, %d columns, %d of %d experts of width %d, a shared one of width %d",
                weight_type_info(trial->types[BANK_ROUTED][GATE])->name, rows, columns, trial->config.used,
                trial->config.count, trial->config.width, trial->shared_width);
    const Mixture m = make_mixture(rig, trial);
    const float *all = run_rows(rig, &m, 0, rows, false);
    for (int row = 0; row < rows; row++)
        expect_row(rig, &m, row, all);
    for (int some = 1; some <= MIN(rows - 1, 9); some += 8)
        rig_expect_same(rig, "with fewer rows", run_rows(rig, &m, rows - some, some, true),
                        all + (rows - some) * columns, some, columns);
}

void check_experts_briefly(Rig *rig, WeightType type) {
    const int width = MAX(2 * EXPERT_ALIGNMENT, weight_type_info(type)->block_weights);
    run_trial(rig, &(Trial){{2, 1, width, true}, .rows = 17, .columns = width, .types = {{type, type, type}}});
}

void check_experts_of_a_prompt(Rig *rig) {
    const WeightType type = WEIGHT_Q8_0;
    run_trial(rig, &(Trial){{3, 2, EXPERT_ALIGNMENT, true},
                            .shared_width = EXPERT_ALIGNMENT,
                            .rows = 33,
                            .columns = EXPERT_ALIGNMENT,
                            .types = {{type, type, type}, {type, type, type}}});
}

void check_experts_of_each_layout(Rig *rig) {
    bool seen[LAYOUT_COUNT] = {0};
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        const WeightTypeInfo *info = weight_type_info(type);
        if (!info || !info->block_weights || seen[layout_of(type)])
            continue;
        seen[layout_of(type)] = true;
        check_experts_briefly(rig, type);
    }
    check_experts_briefly(rig, WEIGHT_MXFP4); // whose scales are of another type than its layout's others
}

// A GPU ranks scores in runs of 256, and sorts in another way from 17 rows. It and the CPU have batches of 64 rows.
void check_experts_routing(Rig *rig) {
    static const Trial TRIALS[] = {
        {{5, 2, 32, true},
         64,
         66,
         32,
         {{WEIGHT_Q8_0, WEIGHT_Q8_0, WEIGHT_Q4_0}, {WEIGHT_F16, WEIGHT_Q5_0, WEIGHT_F32}},
         true,
         EPILOGUE_ADD},
        {{3, 2, 288, false},
         32,
         3,
         288,
         {{WEIGHT_Q4_1, WEIGHT_BF16, WEIGHT_Q8_0}, {WEIGHT_Q8_0, WEIGHT_Q8_0, WEIGHT_Q8_0}},
         true,
         EPILOGUE_STORE},
        {{259, 9, 32, true}, 0, 2, 32, {{WEIGHT_Q4_0, WEIGHT_Q4_0, WEIGHT_Q4_0}}, false, EPILOGUE_STORE},
        {{3, 1, 32, true},
         0,
         DEFAULT_STEP_ROWS + 3,
         32,
         {{WEIGHT_Q8_0, WEIGHT_Q8_0, WEIGHT_Q8_0}},
         false,
         EPILOGUE_ADD},
        {{4, 0, 32, true}, 32, 17, 32, {{0}, {WEIGHT_Q8_0, WEIGHT_Q8_0, WEIGHT_Q8_0}}, false, EPILOGUE_ADD},
    };
    for (size_t i = 0; i < COUNT_OF(TRIALS); i++)
        run_trial(rig, &TRIALS[i]);
}
