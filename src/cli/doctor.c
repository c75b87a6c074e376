// heron doctor: what heron finds on this machine, and whether its kernels are right there.
#include <stdio.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "cli/args.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "device/gpu/choose.h"
#include "engine/hardware.h"

static void print_machine(void) {
    struct utsname system;
    Buffer gpus = {0};
    print_version();
    if (uname(&system) == 0)
        printf("system: %s %s, %s\n", system.sysname, system.release, system.machine);
    fflush(stdout); // a broken runtime may take the process down
    gpu_diagnose(&gpus);
    printf("%s\n", buffer_string(&gpus));
    fflush(stdout);
    buffer_free(&gpus);
}

typedef struct {
    int run, failed;
    double start;
} Tally;

// Each check is named before it starts, so that a crash or a hang shows where it was.
static void announce(Tally *tally, const char *name) {
    printf("  %-42s", name);
    fflush(stdout);
    tally->run++;
    tally->start = clock_seconds();
}

static void conclude(Tally *tally, bool passed, const Error *err) {
    if (passed)
        printf("ok  %6.2f s\n", clock_seconds() - tally->start);
    else
        printf("FAILED\n    %s\n", err->message);
    tally->failed += !passed;
}

static Tally check_hardware(const Hardware *hardware) {
    Tally tally = {0};
    Error err;
    Hardware one = *hardware;
    for (int card = 0; card < MAX(1, hardware->card_count); card++) {
        one.driver = hardware->cards[card];
        const CheckTarget target = hardware_check_target(&one);
        if (hardware->card_count > 1)
            printf("%s:\n", one.driver->info.label);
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

bool command_doctor(int argc, char **argv, Error *err) {
    EngineOptions options = {0};
    const Flag flags[] = {DEVICE_FLAGS(options), {0}};
    const Command command = {
        .name = "doctor",
        .operands = "",
        .description = "Reports on the GPUs and their runtime, says which device heron would use, and runs every\n"
                       "kernel there against a plain reference. Paste its output into a bug report. The exit status\n"
                       "is 1 if anything fails.",
        .examples = "  heron doctor\n"
                    "  heron doctor --cpu",
        .flags = flags,
    };
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&command, argc, argv, operands, err))
        return false;
    engine_options_from_environment(&options);
    print_machine();

    Hardware hardware;
    if (!hardware_open(&hardware, &options, err)) {
        hardware_close(&hardware);
        printf("device: FAILED\n    %s\n", err->message);
        fflush(stdout);
        return FAIL(err, err->code, "no device could be opened, so no kernels were checked");
    }
    const char *plain_reason = options.cpu_only ? "it was asked for" : "there is no GPU";
    printf("device: %s\nreason: %s\n\nKernels against the reference, and rows bit for bit:\n", hardware.name,
           *hardware.reason ? hardware.reason : plain_reason);
    const Tally tally = check_hardware(&hardware);
    hardware_close(&hardware);
    printf("\n%d of %d checks passed\n", tally.run - tally.failed, tally.run);
    fflush(stdout);
    return !tally.failed ||
           FAIL(err, ERROR_COMPUTE, "%d of the checks failed; please report the output above", tally.failed);
}
