// heron doctor: what heron finds on this machine, and whether its kernels are right there.
#include "cli/commands/doctor/doctor.h"

#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/flags/engine_flags.h"
#include "device/gpu/choose.h"
#include "device/gpu/graph_check.h"
#include "engine/tuning.h"

static void say_machine(void) {
    struct utsname system;
    struct sysinfo memory;
    doctor_say("heron %s (%s)\n", HERON_VERSION, build_commit());
    if (uname(&system) == 0)
        doctor_say("system: %s %s, %s\n", system.sysname, system.release, system.machine);
    if (sysinfo(&memory) == 0)
        doctor_say("host: %s of memory; %s\n", size_text((uint64_t)memory.totalram * memory.mem_unit).text,
                   processor_name().text);
    Buffer gpus = {0};
    gpu_diagnose(&gpus);
    doctor_quote("", buffer_string(&gpus));
    buffer_free(&gpus);
}

typedef struct {
    int run, failed;
    double start;
} Tally;

// Each check is named before it starts, so that a crash or a hang shows where it was.
static void announce(Tally *tally, const char *name) {
    doctor_say("  %-42s", name);
    tally->run++;
    tally->start = clock_seconds();
}

static void conclude(Tally *tally, bool passed, const Error *err) {
    if (passed)
        doctor_say("ok  %6.2f s\n", clock_seconds() - tally->start);
    else
        doctor_quote("FAILED\n    ", err->message);
    tally->failed += !passed;
}

// A failure here does not stop heron, but is a fault of the runtime's that is worth a report.
static void check_graphs(Tally *tally, Driver *card) {
    if (!driver_uses_graphs(card)) {
        doctor_say("  %-42soff, since %s\n", "graph replay", card->no_graphs.message);
        return;
    }
    LaunchCosts costs;
    Error err;
    announce(tally, "graph replay");
    log_set_sink(NULL); // the warning would say the same
    bool passed = gpu_check_graphs(card, &costs, &err);
    doctor_take_log();
    if (passed && !driver_uses_graphs(card))
        passed = FAIL(&err, ERROR_COMPUTE, "%s; so heron launches kernels one by one", card->no_graphs.message);
    conclude(tally, passed, &err);
    if (passed)
        doctor_say("    a launch costs %.1f us alone, and %.1f in a graph\n", 1e6 * costs.plain, 1e6 * costs.replayed);
}

static void say_tuning(const Tuning *tuning) {
    doctor_say("    microseconds for each, %s; * marks the choice\n",
               tuning->is_full_size ? "at a released model's sizes" : "at small sizes, which decide nothing");
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        doctor_say("    %-12s", KNOBS[knob].name);
        for (int i = 0; i < KNOBS[knob].count; i++) {
            const Verdict *verdict = &tuning->verdicts[knob][i];
            const int value = KNOBS[knob].values[i];
            if (*verdict->fault)
                doctor_say("  %4d:   dropped ", value);
            else
                doctor_say("  %4d: %9.1f%s", value, 1e6 * verdict->seconds,
                           value == tuning->chosen.of[knob] ? "*" : " ");
        }
        doctor_say("\n");
    }
}

// It comes first, so that the other checks are of the kernels that a load would then use. Variants that the user has
// named are left alone.
static void check_variants(Tally *tally, Hardware *hardware) {
    if (hardware->driver->has_variants) {
        doctor_say("  %-42snot tried, since HERON_GPU_VARIANTS is set\n", "variants, bit for bit");
        return;
    }
    Tuning tuning;
    Error err;
    announce(tally, "variants, bit for bit");
    log_set_sink(NULL); // the table says the same
    bool passed = tuning_repeat(hardware, &tuning, &err);
    doctor_take_log();
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int i = 0; passed && i < KNOBS[knob].count; i++)
            passed = !*tuning.verdicts[knob][i].fault ||
                     FAIL(&err, ERROR_COMPUTE, "%s=%d is dropped, which costs only speed, since %s", KNOBS[knob].name,
                          KNOBS[knob].values[i], tuning.verdicts[knob][i].fault);
    conclude(tally, passed, &err);
    if (tuning.knobs_tuned == KNOB_COUNT)
        say_tuning(&tuning);
}

static Tally check_hardware(const Hardware *hardware) {
    Tally tally = {0};
    Error err;
    Hardware one = *hardware;
    for (int card = 0; card < MAX(1, hardware->card_count); card++) {
        one.driver = hardware->cards[card];
        const CheckTarget target = hardware_check_target(&one);
        if (hardware->card_count > 1)
            doctor_say("%s:\n", one.driver->info.label);
        if (one.driver) {
            check_graphs(&tally, one.driver);
            check_variants(&tally, &one);
        }
        for (int part = 0; part < DEVICE_CHECK_PARTS; part++) {
            announce(&tally, device_check_name(part));
            conclude(&tally, device_check_part(&target, part, &err), &err);
        }
    }
    if (hardware->card_count > 1) {
        announce(&tally, "copies between the cards");
        conclude(&tally, hardware_check_exchange(hardware, &err), &err);
    }
    return tally;
}

// `timing` is NULL to time nothing. Each card is timed alone, after the checks have closed it.
static bool examine(const EngineOptions *options, const TimingPlan *timing, Error *err) {
    say_machine();
    Hardware hardware;
    if (!hardware_open(&hardware, options, err)) {
        hardware_close(&hardware);
        doctor_quote("device: FAILED\n    ", err->message);
        return FAIL(err, err->code, "no device could be opened, so no kernels were checked");
    }
    const char *plain_reason = options->cpu_only ? "it was asked for" : "there is no GPU";
    doctor_say("device: %s\n", hardware.name);
    doctor_quote("reason: ", *hardware.reason ? hardware.reason : plain_reason);
    doctor_say("\nKernels against the reference, and rows bit for bit:\n");
    const Tally tally = check_hardware(&hardware);
    const int card_count = hardware.card_count;
    char labels[MAX_CARDS][GPU_LABEL_SIZE];
    for (int i = 0; i < card_count; i++)
        memcpy(labels[i], hardware.cards[i]->info.label, GPU_LABEL_SIZE);
    hardware_close(&hardware);
    doctor_say("\n%d of %d checks passed\n", tally.run - tally.failed, tally.run);

    int untimed = 0;
    for (int i = 0; timing && i < MAX(1, card_count); i++)
        untimed += doctor_time_ops(timing, options, card_count ? labels[i] : NULL);
    if (timing)
        doctor_say("\nend of the report\n");
    if (tally.failed)
        return FAIL(err, ERROR_COMPUTE, "%d of the checks failed; please report the output above", tally.failed);
    return !untimed || FAIL(err, ERROR_COMPUTE, "%d of the shapes could not be timed", untimed);
}

static bool parse_shape(const char *text, void *value, Error *err) {
    TimingPlan *timing = value;
    timing->shape_count = 1;
    return shape_parse(text, timing->shapes, err);
}

bool command_doctor(int argc, char **argv, Error *err) {
    EngineOptions options = {0};
    TimingPlan timing = {.shape_count = 2, .depth = -1};
    const char *report = NULL;
    const Flag flags[] = {
        {"--report", "FILE", "also time each op, and write it all to FILE, with nothing personal", FLAG_TEXT,
         .value = &report},
        {"--shape", "SIZE:TYPE", "the model that the report times (default: a 27B and a 35B-A3B)", FLAG_CUSTOM, &timing,
         .parse = parse_shape},
        {"-d, --n-depth", "N", "the context that it is timed at, besides 0 (default: 8192, or 1024 on the CPU)",
         FLAG_INT, &timing.depth, 0, MAX_BENCH_TOKENS, NULL},
        DEVICE_FLAGS(options),
        {0},
    };
    const Command command = {
        .name = "doctor",
        .operands = "",
        .description = "Reports on the GPUs and their runtime, says which device heron would use, and runs every\n"
                       "kernel there against a plain reference. With --report it writes a file to attach to a bug\n"
                       "report, and sends nothing. The exit status is 1 if anything fails.",
        .examples = "  heron doctor\n"
                    "  heron doctor --cpu\n"
                    "  heron doctor --report heron-report.txt",
        .flags = flags,
    };
    const char *operands[MAX_OPERANDS];
    if (!shape_parse("qwen3.8-27b", &timing.shapes[0], err) ||
        !shape_parse("qwen3.6-35b-a3b", &timing.shapes[1], err) || !args_parse(&command, argc, argv, operands, err))
        return false;
    if (!report && (timing.shape_count == 1 || timing.depth >= 0))
        return FAIL(err, ERROR_INVALID, "--shape and --n-depth are for the timings of --report FILE");
    if (report && !doctor_open_report(report, err))
        return false;
    engine_options_from_environment(&options);
    doctor_take_log();
    const bool healthy = examine(&options, report ? &timing : NULL, err);
    return doctor_close_report(err) && healthy;
}
