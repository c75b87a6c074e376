// heron bench gdn and heron bench topk: one op, in its fast form and its plain one. Crane's gdn_bench and topk_bench
// are the same with other labels.
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands/bench/bench.h"
#include "cli/commands/commands.h"
#include "cli/compat/programs.h"
#include "cli/flags/args.h"
#include "cli/flags/engine_flags.h"
#include "device/check/timing.h"

enum {
    MAX_ITERATIONS = 1000000,
    MAX_GDN_VALUES = 1 << 27, // of BH × S × (K + V); each takes some 30 bytes
    GDN_TAPS = 4,
};

typedef struct {
    const char *name; // NULL ends a list
    int *value;       // holds the default
    int highest;
} Size;

// The sizes come first, and any at the end may be left out.
static bool parse(Command command, const Size *sizes, int argc, char **argv, EngineOptions *options, Error *err) {
    for (; sizes->name && argc > 1 && argv[1][0] != '-'; sizes++, argc--, argv++) {
        char *end;
        const long number = strtol(argv[1], &end, 10);
        if (*end || number < 1 || number > sizes->highest)
            return FAIL(err, ERROR_INVALID, "%s: expected a whole number from 1 to %d, not '%s'", sizes->name,
                        sizes->highest, argv[1]);
        *sizes->value = (int)number;
    }
    const Flag flags[] = {DEVICE_FLAGS(*options), {0}};
    const char *operands[MAX_OPERANDS];
    command.flags = flags;
    command.print_version = command.is_program ? print_version : NULL;
    engine_options_from_environment(options);
    return args_parse(&command, argc, argv, operands, err);
}

static bool open_hardware(Hardware *hardware, const EngineOptions *options, bool as_crane, Error *err) {
    if (!hardware_open(hardware, options, err)) {
        hardware_close(hardware);
        return false;
    }
    fprintf(as_crane ? stderr : stdout, "device: %s\n", hardware->name);
    fflush(stdout);
    return true;
}

static bool run_gdn(int argc, char **argv, bool as_crane, Error *err) {
    GdnTiming timing = {
        .config = {16, 16, 128, 128, GDN_TAPS, false}, .rows = 512, .iterations = 100, .first_only = as_crane};
    GdnConfig *config = &timing.config;
    const Size sizes[] = {
        {"BH", &config->key_heads, 128},
        {"S", &timing.rows, 1 << 16},
        {"K", &config->key_dim, MAX_HEAD_DIM},
        {"V", &config->value_dim, MAX_HEAD_DIM},
        {"iters", &timing.iterations, MAX_ITERATIONS},
        {0},
    };
    const Command command = {
        .name = as_crane ? "gdn_bench" : "bench gdn",
        .is_program = as_crane,
        .operands = "[BH S K V iters]",
        .description = "Times the Gated DeltaNet op on BH heads and S tokens, with keys K wide and values V wide\n"
                       "(default: 16 512 128 128 100): fused, then an operation at a time. Both are first checked\n"
                       "against the reference. The times include the convolution and the gated norm.\n"
                       "HERON_GDN_PORTABLE=1 puts both on the slow path. As gdn_bench it times the first alone.",
        .examples = as_crane ? "  gdn_bench 16 512 128 128 100"
                             : "  heron bench gdn\n"
                               "  heron bench gdn 48 1 --cpu",
    };
    EngineOptions options = {0};
    Hardware hardware;
    if (!parse(command, sizes, argc, argv, &options, err))
        return false;
    config->value_heads = config->key_heads;
    const double head_rows = (double)config->key_heads * timing.rows;
    if (head_rows * (config->key_dim + config->value_dim) > MAX_GDN_VALUES)
        return FAIL(err, ERROR_LIMIT, "BH x S x (K + V) is above the limit of %d", MAX_GDN_VALUES);
    if (!open_hardware(&hardware, &options, as_crane, err))
        return false;
    const CheckTarget target = hardware_check_target(&hardware);
    const bool ok = time_gdn(&target, &timing, err);
    hardware_close(&hardware);
    if (ok && as_crane && timing.arms[0].slow_path)
        log_line(LOG_INFO, "this is the portable path, and not the fused kernel");
    for (const ArmTime *arm = timing.arms; ok && arm < timing.arms + (as_crane ? 1 : ARMS); arm++)
        printf("GDN recurrence  BH=%d S=%d K=%d V=%d  ->  %.3f ms/iter   (%.0f GFLOP/s)%s\n", config->key_heads,
               timing.rows, config->key_dim, config->value_dim, 1e3 * arm->mean,
               4 * head_rows * config->key_dim * config->value_dim / arm->mean / 1e9,
               as_crane         ? ""
               : arm->slow_path ? "  portable"
                                : "  fused");
    return ok;
}

static bool run_topk(int argc, char **argv, bool as_crane, Error *err) {
    TopKTiming timing = {.count = 248320, .wanted = 40, .iterations = 200};
    const Size sizes[] = {
        {"N", &timing.count, MAX_VOCABULARY},
        {"K", &timing.wanted, MAX_CANDIDATES},
        {"iters", &timing.iterations, MAX_ITERATIONS},
        {0},
    };
    const Command command = {
        .name = as_crane ? "topk_bench" : "bench topk",
        .is_program = as_crane,
        .operands = "[N K iters]",
        .description = "Times bringing the best K of N logits to the host (default: 248320 40 200): selected on the\n"
                       "device, then read back whole and selected on the host. Every result is checked against the\n"
                       "reference. HERON_TOPK_HOST=1 puts both on the host.",
        .examples = as_crane ? "  topk_bench 248320 40 200"
                             : "  heron bench topk\n"
                               "  heron bench topk 151936 20 --cpu",
    };
    EngineOptions options = {0};
    Hardware hardware;
    if (!parse(command, sizes, argc, argv, &options, err) || !open_hardware(&hardware, &options, as_crane, err))
        return false;
    timing.host_only = options.top_k_on_host;
    const CheckTarget target = hardware_check_target(&hardware);
    const bool ok = time_top_k(&target, &timing, err);
    hardware_close(&hardware);
    static const char *const LABELS[ARMS] = {"top-k (device)", "portable (host)"};
    static const char *const CRANE_LABELS[ARMS] = {"topk_indices (gpu)", "portable (host sort)"};
    if (ok && as_crane && timing.host_only)
        log_line(LOG_INFO, "both lines are the host's");
    for (int i = 0; ok && i < ARMS; i++)
        printf("%-22s N=%d K=%d  ->  %8.1f µs ± %.1f\n", as_crane ? CRANE_LABELS[i] : LABELS[timing.arms[i].slow_path],
               timing.count, timing.wanted, 1e6 * timing.arms[i].mean, 1e6 * timing.arms[i].deviation);
    return ok;
}

bool bench_gdn(int argc, char **argv, Error *err) {
    return run_gdn(argc, argv, false, err);
}

bool bench_topk(int argc, char **argv, Error *err) {
    return run_topk(argc, argv, false, err);
}

bool crane_gdn_bench(int argc, char **argv, Error *err) {
    return run_gdn(argc, argv, true, err);
}

bool crane_topk_bench(int argc, char **argv, Error *err) {
    return run_topk(argc, argv, true, err);
}
