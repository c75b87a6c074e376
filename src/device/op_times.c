#include "device/op_times.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void op_times_add(OpTimes *times, const char *label, double seconds, Work work) {
    OpTime *op = times->ops;
    while (op < times->ops + times->count && strcmp(op->label, label) != 0)
        op++;
    if (op == times->ops + COUNT_OF(times->ops))
        return;
    if (op == times->ops + times->count) {
        *op = (OpTime){0};
        snprintf(op->label, sizeof op->label, "%s", label);
        times->count++;
    }
    op->calls++;
    op->seconds += seconds;
    op->work = work_plus(op->work, work);
}

double work_seconds(Work work, DeviceRates ceilings) {
    return MAX(work.bytes / ceilings.bytes_per_second, work.multiply_adds / ceilings.multiply_adds_per_second);
}

Work matrix_work(WeightType type, int stacked_outputs, int columns, int rows, int count, int used) {
    const size_t weights = (size_t)stacked_outputs * columns;
    const double share = (double)used / count;
    return (Work){(double)weights_size(type, weights) * (1 - pow(1 - share, rows)), (double)weights * share * rows};
}

Work attention_work(const AttentionConfig *config, const Step *step) {
    Work work = {0};
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        const double keys = span->first_position + span->row_count, mean_keys = keys - (span->row_count - 1) / 2.0;
        work.bytes += keys / PAGE_TOKENS * (double)attention_page_bytes(config);
        work.multiply_adds += 2 * mean_keys * span->row_count * config->heads * config->head_dim;
    }
    return work;
}

// For each entry of the state, a row recalls, updates and reads out.
Work gdn_work(const GdnConfig *config, const Step *step) {
    const double values = config->value_heads * config->value_dim, rows = step->row_count;
    return (Work){2.0 * step->span_count * (double)gdn_state_bytes(config) +
                      rows * (gdn_channels(config) + 2 * values) * sizeof(float),
                  3 * rows * values * config->key_dim};
}
