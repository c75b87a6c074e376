// The speeds in heron doctor's report: whole steps as heron bench times them, and each op beside its ceiling.
#include <math.h>

#include "cli/commands/doctor/doctor.h"
#include "device/check/timing.h"
#include "engine/outputs.h"
#include "model/random_model.h"

enum {
    LAYERS = 4, // three of GDN and one of attention, which is the whole pattern
    DRAFTED_ROWS = 8,
    GPU_DEPTH = 8192,
    CPU_DEPTH = 1024,
};

static void say_op(const OpTime *op, DeviceRates ceilings) {
    const double least = work_seconds(op->work, ceilings);
    const bool by_memory = op->work.bytes / ceilings.bytes_per_second >= least;
    doctor_say("    %-66s %6d %12.1f", op->label, op->calls, 1e6 * op->seconds / op->calls);
    if (least > 0)
        doctor_say(" %12.1f %5.0f%%  %s", 1e6 * least / op->calls, 100 * least / op->seconds,
                   by_memory ? "memory" : "int8");
    doctor_say("\n");
}

// A real step ends by selecting the best logits, which the benchmark's does not.
static void say_selection(const Measurement *test) {
    Hardware hardware = *test->hardware;
    hardware.profile = (ProfileSettings){0};
    const CheckTarget target = hardware_check_target(&hardware);
    TopKTiming timing = {.count = test->checkpoint->config.vocabulary, .wanted = TOP_LOGITS, .iterations = 20};
    Error err;
    if (time_top_k(&target, &timing, &err))
        doctor_say("  selecting the best %d of %d logits: %.1f us, against %.1f on the host\n", timing.wanted,
                   timing.count, 1e6 * timing.arms[0].mean, 1e6 * timing.arms[1].mean);
    else // the other ops can still be timed
        doctor_quote("  selecting was not timed: ", err.message);
}

static bool say_test(BenchReport *report, const Measurement *test, Error *err) {
    (void)err;
    if (report->rows++ == 0) {
        doctor_say("  ceilings: reads %.2f GB/s; %.2f G int8 multiply-adds/s\n", test->ceilings.bytes_per_second / 1e9,
                   test->ceilings.multiply_adds_per_second / 1e9);
        say_selection(test);
    }
    double best = INFINITY;
    for (int i = 0; i < test->repetitions; i++)
        best = MIN(best, test->seconds[i]);
    const int steps = DIVIDE_UP(test->prompt + test->generated, test->rows);
    doctor_say("\n  %s, %d row%s at depth %d: %.3f ms a step\n    %-66s %6s %12s %12s %6s  %s\n",
               test->prompt ? "prefill" : "decode", test->rows, test->rows > 1 ? "s" : "", test->depth,
               1e3 * best / steps, "op", "calls", "us each", "ceiling", "share", "of");
    const OpTimes *times = test->hardware->profile.op_times;
    for (int i = 0; i < times->count; i++)
        say_op(&times->ops[i], test->ceilings);
    return true;
}

int doctor_time_ops(const TimingPlan *plan, const EngineOptions *options, const char *card) {
    OpTimes times = {0};
    const int depth = plan->depth >= 0 ? plan->depth : card ? GPU_DEPTH : CPU_DEPTH;
    const BenchPlan bench = {
        .prompts = {{DEFAULT_STEP_ROWS}, .count = 1},
        .generations = {{card ? 8 * DRAFTED_ROWS : DRAFTED_ROWS}, .count = 1},
        .rows = {{1, DRAFTED_ROWS}, .count = 2},
        .depths = {{0, depth}, .count = depth ? 2 : 1},
        .threads = {{options->threads}, .count = 1},
        .repetitions = card ? 3 : 1,
        .engine = {.step_rows = DEFAULT_STEP_ROWS,
                   .kernels = options->kernels,
                   .device = card,
                   .cpu_only = !card,
                   .profile.op_times = &times},
    };
    int failures = 0;
    for (const ModelShape *shape = plan->shapes; shape < plan->shapes + plan->shape_count; shape++) {
        ReleasedSize size = *shape->size;
        size.layers = MIN(size.layers, LAYERS);
        doctor_say("\nSpeed on %s of %s:%s with random weights, cut to %d of its %d layers:\n", card ?: "the CPU",
                   size.name, shape->mix->name, size.layers, shape->size->layers);
        Error err;
        Checkpoint *model =
            random_model_open(&(ModelShape){shape->family, &size, shape->mix}, &(ConfigOverrides){0}, &err);
        if (!bench_checkpoint(&bench, size.name, model, &(BenchReport){.add = say_test}, &err)) {
            doctor_quote("  FAILED\n    ", err.message);
            failures++;
        }
    }
    return failures;
}
