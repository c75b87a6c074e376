#include "device/gpu/tuning/tuner.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/gpu/tuning/workloads.h"
#include "quant/fold.h"

enum { TIMED_RUNS = 3, MAX_TIMED = 4 };
static const double LEAST_GAIN = 1.03;

// A card that needs this long for a small FFN is simulated, or busy with other work.
static const double TOO_SLOW = 0.02;

// Each knob is timed on the steps that it is for, which count equally.
static const WorkSpec TIMED[KNOB_COUNT][MAX_TIMED] = {
    [KNOB_FUSION] = {{WORK_FFN, 1, .type = WEIGHT_Q4_K}, {WORK_MIXTURE, 1, .type = WEIGHT_Q4_K}},
    [KNOB_BLOCK_ROWS] = {{WORK_FFN, 512, .type = WEIGHT_Q4_K}, {WORK_FFN, 512, WEIGHT_Q4_K, .folds = true}},
    [KNOB_FEW_ROWS] = {{WORK_FFN, 24, .type = WEIGHT_Q4_K},
                       {WORK_FFN, 40, .type = WEIGHT_Q4_K},
                       {WORK_FFN, 56, .type = WEIGHT_Q4_K}},
    [KNOB_SHARED_KV] = {{WORK_ATTENTION, 16, .head_dim = 256, .depth = 1024},
                        {WORK_ATTENTION, 16, .head_dim = 256, .depth = 16384},
                        {WORK_ATTENTION, 160, .head_dim = 256, .depth = 8192},
                        {WORK_ATTENTION, 512, .head_dim = 256, .depth = 4096}},
    [KNOB_GDN_COLUMNS] = {{WORK_GDN, .rows = 1}, {WORK_GDN, .rows = 512}},
    [KNOB_GRAPHS] = {{WORK_MIXTURE, 1, .type = WEIGHT_Q4_K}},
};

typedef struct {
    const CheckTarget *target;
    Driver *card;
    Tuning *tuning;
    double deadline;
    Knob knob;
    int running; // the index of the knob's value
    bool is_late;
    Error *err;
} Tuner;

typedef struct {
    Tuner *tuner;
    WorkSpec spec;
    double weight; // in the knob's mean time; 0 if it is only compared
} Trial;

// Each value of a knob may use the kernels of those before it, so they are dropped with it.
static void drop(const Tuner *tuner, const char *fault) {
    Verdict *verdicts = tuner->tuning->verdicts[tuner->knob];
    for (int i = tuner->running; i < KNOBS[tuner->knob].count; i++)
        snprintf(verdicts[i].fault, sizeof verdicts[i].fault, "%.*s", (int)sizeof verdicts[i].fault - 1, fault);
}

static void use_value(Tuner *tuner, int index) {
    tuner->running = index;
    tuner->card->variants.of[tuner->knob] = KNOBS[tuner->knob].values[index];
}

static void try_values(Rig *rig, const void *argument) {
    const Trial *trial = argument;
    Tuner *tuner = trial->tuner;
    Verdict *verdicts = tuner->tuning->verdicts[tuner->knob];
    const Workload work = workload_make(rig, &trial->spec);
    // Short ones are repeated, so that the wait hardly counts.
    const int passes = trial->spec.is_full_size && trial->spec.rows <= 64 ? 8 : 1 + (tuner->knob == KNOB_GRAPHS);
    const int untimed = tuner->knob == KNOB_GRAPHS ? 2 : 0; // a graph is made in the second run
    WorkResult plain = {0};
    for (int i = 0; i < KNOBS[tuner->knob].count && !*verdicts[i].fault; i++) {
        tuner->is_late = clock_seconds() > tuner->deadline;
        if (tuner->is_late)
            return;
        if (i > 0) { // a value that then fails to write something must not find the right results there
            use_value(tuner, 0);
            workload_scramble(rig, &work);
        }
        use_value(tuner, i);
        const WorkResult result = workload_run(rig, &work, untimed, trial->weight > 0 ? TIMED_RUNS : 1, passes);
        plain = i ? plain : result;
        if (trial->weight > 0)
            verdicts[i].seconds =
                (verdicts[i].seconds > 0 ? verdicts[i].seconds : 1) * pow(result.seconds, trial->weight);
        if (!XXH128_isEqual(result.outputs, plain.outputs)) {
            char fault[sizeof verdicts->fault];
            snprintf(fault, sizeof fault, "its bits differ from the plain kernels' in %s", rig->subject);
            drop(tuner, fault);
        }
    }
}

static bool run_trial(Tuner *tuner, WorkSpec spec, double weight) {
    tuner->running = 0;
    if (tuner->is_late || rig_run(tuner->target, try_values, &(Trial){tuner, spec, weight}, tuner->err))
        return true;
    if (!tuner->running || tuner->err->code == ERROR_MEMORY)
        return false;
    drop(tuner, tuner->err->message);
    return true;
}

// Every format has kernels of its own. Folded ones have the tallest blocks, and F32 needs as many rows to have any.
static bool compare_formats(Tuner *tuner, int rows, int rows_for_tallest) {
    bool seen[LAYOUT_COUNT][2] = {0}, ok = true;
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        const WeightTypeInfo *info = weight_type_info(type);
        for (int folds = 0; ok && info && info->block_weights && folds <= type_folds(type); folds++) {
            const WorkSpec spec = {WORK_FFN, folds || type == WEIGHT_F32 ? rows_for_tallest : rows, type,
                                   .folds = folds};
            ok = seen[layout_of(type)][folds] || run_trial(tuner, spec, 0);
            seen[layout_of(type)][folds] = true;
        }
    }
    return ok;
}

static bool compare_head_widths(Tuner *tuner) {
    bool ok = true;
    for (int width = 32; ok && width <= 256; width *= 2)
        for (KvType type = KV_F16; ok && type <= KV_Q8_0; type++)
            ok = run_trial(tuner,
                           (WorkSpec){WORK_ATTENTION, 50, .head_dim = width, .depth = 230,
                                      .window = (width / 64 + type) % 2 * 75, .kv_type = type},
                           0);
    return ok;
}

// Small workloads that reach every kernel of the knob's values.
static bool compare_bits(Tuner *tuner) {
    switch (tuner->knob) {
    case KNOB_FUSION:
        return run_trial(tuner, (WorkSpec){WORK_FFN, 2, .type = WEIGHT_Q8_0}, 0) &&
               run_trial(tuner, (WorkSpec){WORK_FFN, 3, .type = WEIGHT_F16}, 0) &&
               run_trial(tuner, (WorkSpec){WORK_MIXTURE, 3, .type = WEIGHT_Q8_0}, 0) &&
               run_trial(tuner, (WorkSpec){WORK_MIXTURE, 20, .type = WEIGHT_BF16}, 0);
    case KNOB_BLOCK_ROWS:
        return compare_formats(tuner, 230, 460) &&
               run_trial(tuner, (WorkSpec){WORK_MIXTURE, 110, .type = WEIGHT_Q4_K}, 0);
    case KNOB_FEW_ROWS:
        return compare_formats(tuner, 40, 40);
    case KNOB_SHARED_KV:
        return compare_head_widths(tuner);
    default: // the timed workloads do
        return true;
    }
}

static bool time_values(Tuner *tuner) {
    const WorkSpec *specs = TIMED[tuner->knob];
    int count = 0;
    while (count < MAX_TIMED && specs[count].rows)
        count++;
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        WorkSpec spec = specs[i];
        spec.is_full_size = tuner->tuning->is_full_size;
        if (!spec.is_full_size) {
            spec.rows = MIN(spec.rows, 66);
            spec.depth /= 64;
        }
        ok = run_trial(tuner, spec, 1.0 / count);
    }
    return ok;
}

static void find_size(Rig *rig, const void *argument) {
    const Tuner *tuner = argument;
    const Workload work = workload_make(rig, &(WorkSpec){WORK_FFN, 512, .type = WEIGHT_Q4_K});
    tuner->tuning->is_full_size = workload_run(rig, &work, 0, TIMED_RUNS, 1).seconds < TOO_SLOW;
}

int tuner_choose(Knob knob, int usual_value, const Verdict *verdicts) {
    int usual = 0, fastest = 0;
    for (int i = 0; i < KNOBS[knob].count && !*verdicts[i].fault; i++) {
        usual = KNOBS[knob].values[i] <= usual_value ? i : usual;
        fastest = verdicts[i].seconds < verdicts[fastest].seconds ? i : fastest;
    }
    return verdicts[fastest].seconds * LEAST_GAIN < verdicts[usual].seconds ? fastest : usual;
}

// With too little memory for the full size, the small one still shows whether the bits agree.
static bool try_knob(Tuner *tuner) {
    Verdict *verdicts = tuner->tuning->verdicts[tuner->knob];
    if (!compare_bits(tuner))
        return false;
    if (time_values(tuner))
        return true;
    if (tuner->err->code != ERROR_MEMORY || !tuner->tuning->is_full_size)
        return false;
    tuner->tuning->is_full_size = false;
    for (int i = 0; i < MAX_KNOB_VALUES; i++)
        verdicts[i].seconds = 0;
    return time_values(tuner);
}

bool tuner_run(const CheckTarget *target, Driver *card, double seconds, Tuning *tuning, Error *err) {
    const Variants usual = variants_default(card->info.chip);
    Tuner tuner = {target, card, tuning, clock_seconds() + seconds, tuning->knobs_tuned, .err = err};
    card->variants = tuning->chosen;
    bool ok = rig_run(target, find_size, &tuner, err);
    for (; ok && !tuner.is_late && tuner.knob < KNOB_COUNT; tuner.knob++) {
        const KnobInfo *knob = &KNOBS[tuner.knob];
        log_line(LOG_INFO, "tuning %s, %d of %d: %s", card->info.label, tuner.knob + 1, KNOB_COUNT, knob->name);
        ok = try_knob(&tuner);
        Verdict deciding[MAX_KNOB_VALUES];
        for (int i = 0; i < MAX_KNOB_VALUES; i++) {
            deciding[i] = tuning->verdicts[tuner.knob][i];
            deciding[i].seconds *= tuning->is_full_size;
        }
        if (ok && !tuner.is_late) {
            tuning->chosen.of[tuner.knob] = knob->values[tuner_choose(tuner.knob, usual.of[tuner.knob], deciding)];
            tuning->knobs_tuned++;
        }
        card->variants = tuning->chosen;
    }
    return ok;
}
