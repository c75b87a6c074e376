// heron bench gdn and heron bench topk: one op, in its fast form and its plain one.
#include "cli/commands/bench/bench_ops.h"

#include <stdlib.h>

#include "cli/commands/bench/bench.h"
#include "cli/commands/commands.h"
#include "cli/flags/engine_flags.h"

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

static bool open_hardware(Hardware *hardware, const EngineOptions *options, FILE *device_line, Error *err) {
    if (!hardware_open(hardware, options, err)) {
        hardware_close(hardware);
        return false;
    }
    fprintf(device_line, "device: %s\n", hardware->name);
    fflush(stdout);
    return true;
}

bool bench_time_gdn(Command command, int argc, char **argv, FILE *device_line, GdnTiming *timing, Error *err) {
    *timing = (GdnTiming){.config = {16, 16, 128, 128, GDN_TAPS, false},
                          .rows = 512,
                          .iterations = 100,
                          .first_only = timing->first_only};
    GdnConfig *config = &timing->config;
    const Size sizes[] = {
        {"BH", &config->key_heads, 128},
        {"S", &timing->rows, 1 << 16},
        {"K", &config->key_dim, MAX_HEAD_DIM},
        {"V", &config->value_dim, MAX_HEAD_DIM},
        {"iters", &timing->iterations, MAX_ITERATIONS},
        {0},
    };
    command.operands = "[BH S K V iters]";
    command.description = "Times the Gated DeltaNet op on BH heads and S tokens, with keys K wide and values V wide\n"
                          "(default: 16 512 128 128 100): fused, then an operation at a time. Both are first checked\n"
                          "against the reference. The times include the convolution and the gated norm.\n"
                          "HERON_GDN_PORTABLE=1 puts both on the slow path. As gdn_bench it times the first alone.";
    EngineOptions options = {0};
    Hardware hardware;
    if (!parse(command, sizes, argc, argv, &options, err))
        return false;
    config->value_heads = config->key_heads;
    if ((double)config->key_heads * timing->rows * (config->key_dim + config->value_dim) > MAX_GDN_VALUES)
        return FAIL(err, ERROR_LIMIT, "BH x S x (K + V) is above the limit of %d", MAX_GDN_VALUES);
    if (!open_hardware(&hardware, &options, device_line, err))
        return false;
    const CheckTarget target = hardware_check_target(&hardware);
    const bool ok = time_gdn(&target, timing, err);
    hardware_close(&hardware);
    return ok;
}

void bench_print_gdn(const GdnTiming *timing, int arm, const char *suffix) {
    const GdnConfig *config = &timing->config;
    const double seconds = timing->arms[arm].mean;
    const double operations = 4.0 * config->key_heads * timing->rows * config->key_dim * config->value_dim;
    printf("GDN recurrence  BH=%d S=%d K=%d V=%d  ->  %.3f ms/iter   (%.0f GFLOP/s)%s\n", config->key_heads,
           timing->rows, config->key_dim, config->value_dim, 1e3 * seconds, operations / seconds / 1e9, suffix);
}

bool bench_time_top_k(Command command, int argc, char **argv, FILE *device_line, TopKTiming *timing, Error *err) {
    *timing = (TopKTiming){.count = 248320, .wanted = 40, .iterations = 200};
    const Size sizes[] = {
        {"N", &timing->count, MAX_VOCABULARY},
        {"K", &timing->wanted, MAX_CANDIDATES},
        {"iters", &timing->iterations, MAX_ITERATIONS},
        {0},
    };
    command.operands = "[N K iters]";
    command.description =
        "Times bringing the best K of N logits to the host (default: 248320 40 200): selected on the\n"
        "device, then read back whole and selected on the host. Every result is checked against the\n"
        "reference. HERON_TOPK_HOST=1 puts both on the host.";
    EngineOptions options = {0};
    Hardware hardware;
    if (!parse(command, sizes, argc, argv, &options, err) || !open_hardware(&hardware, &options, device_line, err))
        return false;
    timing->host_only = options.top_k_on_host;
    const CheckTarget target = hardware_check_target(&hardware);
    const bool ok = time_top_k(&target, timing, err);
    hardware_close(&hardware);
    return ok;
}

void bench_print_top_k(const TopKTiming *timing, int arm, const char *label) {
    printf("%-22s N=%d K=%d  ->  %8.1f µs ± %.1f\n", label, timing->count, timing->wanted, 1e6 * timing->arms[arm].mean,
           1e6 * timing->arms[arm].deviation);
}

bool bench_gdn(int argc, char **argv, Error *err) {
    const Command command = {.name = "bench gdn", .examples = "  heron bench gdn\n  heron bench gdn 48 1 --cpu"};
    GdnTiming timing = {0};
    if (!bench_time_gdn(command, argc, argv, stdout, &timing, err))
        return false;
    for (int arm = 0; arm < ARMS; arm++)
        bench_print_gdn(&timing, arm, timing.arms[arm].slow_path ? "  portable" : "  fused");
    return true;
}

bool bench_topk(int argc, char **argv, Error *err) {
    const Command command = {.name = "bench topk",
                             .examples = "  heron bench topk\n  heron bench topk 151936 20 --cpu"};
    TopKTiming timing;
    if (!bench_time_top_k(command, argc, argv, stdout, &timing, err))
        return false;
    for (int arm = 0; arm < ARMS; arm++)
        bench_print_top_k(&timing, arm, timing.arms[arm].slow_path ? "portable (host)" : "top-k (device)");
    return true;
}
