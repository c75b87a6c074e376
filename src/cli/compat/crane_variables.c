#include "cli/compat/crane_variables.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

enum { USUAL_PASSES = 64, MAX_PASSES = 1 << 20, ROCBLAS_PROFILE_BIT = 4 };

// CRANE_PROF logs the means of each so many passes, in these lines.
static void log_means(const PassTotals *totals) {
    const double scale = 1e3 / totals->passes;
    Buffer ops = {0};
    double sum = 0;
    for (int kind = 0; kind < COST_KINDS; kind++) {
        if (totals->ops[kind] > 0)
            buffer_printf(&ops, "  %s %.2f", cost_name(kind), scale * totals->ops[kind]);
        sum += totals->ops[kind];
    }
    log_line(LOG_INFO, "[crane-prof] %s n=%d tokens=%d | enqueue %.2f ms  wall %.2f ms  enqueue/wall %.0f%%",
             totals->decodes ? "decode" : "prefill", totals->passes, totals->rows, scale * totals->enqueue,
             scale * totals->wall, 100 * totals->enqueue / totals->wall);
    log_line(LOG_INFO, "[crane-prof]   pass:%s | sum %.2f ms", buffer_string(&ops), scale * sum);
    buffer_free(&ops);
}

static const char *text_in(const char *name) {
    return getenv(name) ?: "";
}

static long number_in(const char *name) {
    return strtol(text_in(name), NULL, 0);
}

void crane_apply_variables(EngineOptions *options) {
    if (*text_in("CRANE_PROF") && strcmp(text_in("CRANE_PROF"), "0") != 0) {
        const long passes = number_in("CRANE_PROF_EVERY");
        options->profile.report_passes = log_means;
        options->profile.passes_a_report = passes > 0 ? (int)MIN(passes, MAX_PASSES) : USUAL_PASSES;
    }
    options->profile.counts_shapes = number_in("ROCBLAS_LAYER") & ROCBLAS_PROFILE_BIT;
    options->top_k_on_host |= number_in("CRANE_TOPK_HOST") == 1;
    options->unfused_gdn |= *text_in("CRANE_GDN_PORTABLE") != 0;
}
