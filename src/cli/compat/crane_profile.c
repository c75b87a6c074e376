// CRANE_PROF: the means of each so many passes, in the lines that Crane logs.
#include "cli/compat/crane_profile.h"

#include "base/log.h"

enum { USUAL_PASSES = 64, MAX_PASSES = 1 << 20 };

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

void crane_profile_enable(ProfileSettings *settings, long passes) {
    settings->report_passes = log_means;
    settings->passes_a_report = passes > 0 ? (int)MIN(passes, MAX_PASSES) : USUAL_PASSES;
}
