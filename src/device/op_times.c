#include "device/op_times.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static Work work_plus(Work a, Work b) {
    return (Work){a.bytes + b.bytes, a.multiply_adds + b.multiply_adds};
}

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

// `rows` times a stack of matrices, of which each row takes `share`, evenly and by itself.
static Work matrix_work(const DeviceMatrix *matrix, int outputs, int rows, double share) {
    const size_t weights = (size_t)outputs * matrix->columns;
    return (Work){(double)weights_size(matrix->type, weights) * (1 - pow(1 - share, rows)),
                  (double)weights * share * rows};
}

static Work matmul_work(const MatmulOp *op, int rows) {
    Work work = {0};
    for (int i = 0; i < matmul_product_count(op); i++)
        work = work_plus(work, matrix_work(op->products[i].weights, matmul_output_width(op, i), rows, 1));
    return work;
}

static Work experts_work(const ExpertsOp *op, int rows) {
    Work work = {0};
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &op->banks[kind];
        const DeviceMatrix *stacks[] = {bank->gate, bank->up, bank->down};
        const double share = kind == BANK_ROUTED ? (double)op->config.used / op->config.count : 1;
        for (size_t i = 0; bank->gate && i < COUNT_OF(stacks); i++)
            work = work_plus(work, matrix_work(stacks[i], stacks[i]->rows, rows, share));
    }
    return work;
}

static Work attention_work(const AttentionOp *op, const Step *step) {
    Work work = {0};
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        const int end = span->first_position + span->row_count;
        const double keys_read = end - visible_first(op->visibility, span->first_position);
        work.bytes += keys_read / PAGE_TOKENS * (double)attention_page_bytes(&op->config);
        for (int position = span->first_position; position < end; position++) {
            const double keys = visible_end(op->visibility, span, position) - visible_first(op->visibility, position);
            work.multiply_adds += 2 * keys * op->config.heads * op->config.head_dim;
        }
    }
    return work;
}

// For each entry of the state, a row recalls, updates and reads out.
static Work gdn_work(const GdnConfig *config, const Step *step) {
    const double values = config->value_heads * config->value_dim, rows = step->row_count;
    return (Work){2.0 * step->span_count * (double)gdn_state_bytes(config) +
                      rows * (gdn_channels(config) + 2 * values) * sizeof(float),
                  3 * rows * values * config->key_dim};
}

Work op_work(const Op *op, const Step *step) {
    switch (op->kind) {
    case OP_MATMUL:
        return matmul_work(&op->matmul, op_rows(step, op->matmul.output_rows_only));
    case OP_EXPERTS:
        return experts_work(&op->experts, op_rows(step, op->experts.output_rows_only));
    case OP_ATTENTION:
        return attention_work(&op->attention, step);
    case OP_GDN:
        return gdn_work(&op->gdn.config, step);
    default:
        return (Work){0};
    }
}
