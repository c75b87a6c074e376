// Crane's gdn_bench and topk_bench: heron bench gdn and heron bench topk, with Crane's labels.
#include "base/log.h"
#include "cli/commands/bench/bench_ops.h"
#include "cli/compat/programs.h"

bool crane_gdn_bench(int argc, char **argv, Error *err) {
    const Command command = {.name = "gdn_bench", .is_program = true, .examples = "  gdn_bench 16 512 128 128 100"};
    GdnTiming timing = {.first_only = true};
    if (!bench_time_gdn(command, argc, argv, stderr, &timing, err))
        return false;
    if (timing.arms[0].slow_path)
        log_line(LOG_INFO, "this is the portable path, and not the fused kernel");
    bench_print_gdn(&timing, 0, "");
    return true;
}

bool crane_topk_bench(int argc, char **argv, Error *err) {
    const Command command = {.name = "topk_bench", .is_program = true, .examples = "  topk_bench 248320 40 200"};
    TopKTiming timing;
    if (!bench_time_top_k(command, argc, argv, stderr, &timing, err))
        return false;
    if (timing.host_only)
        log_line(LOG_INFO, "both lines are the host's");
    bench_print_top_k(&timing, 0, "topk_indices (gpu)");
    bench_print_top_k(&timing, 1, "portable (host sort)");
    return true;
}
