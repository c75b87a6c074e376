// The Gated DeltaNet op.
#include <string.h>

#include "device/gpu/ops.h"

enum { FUSED, UNFUSED }; // the op's variants

#define LIST_RECURRENCE(unused, lanes, columns) {KERNEL_gdn_recur_##lanes##x##columns, lanes, columns},
static const struct {
    Kernel kernel;
    int lanes, columns;
} RECURRENCE_KERNELS[] = {RECURRENCES(LIST_RECURRENCE, )};

static int column_lanes(const GdnConfig *config) {
    return config->key_dim <= 8 * GDN_LANE_KEYS ? 8 : 32;
}

void gpu_gdn_scratch(const DeviceLimits *limits, size_t *bytes) {
    const GdnConfig *config = &limits->gdn;
    const size_t column = sizeof(float) * limits->rows;
    bytes[SCRATCH_UNIT_VECTORS] = column * 2 * config->key_heads * column_lanes(config) * GDN_LANE_KEYS;
    bytes[SCRATCH_VALUES] = bytes[SCRATCH_RAW] = column * config->value_heads * config->value_dim;
    bytes[SCRATCH_GATES] = column * config->value_heads * 2;
}

static void recur_op_by_op(Gpu *gpu, GdnArguments *arguments) {
    const Step *step = gpu->step;
    const Grid grid =
        grid_of(DIVIDE_UP(arguments->config.value_dim, GDN_THREADS), arguments->config.value_heads, step->span_count);
    int longest = 0;
    for (int i = 0; i < step->span_count; i++)
        longest = MAX(longest, step->spans[i].row_count);
    for (arguments->offset = 0; arguments->offset < longest; arguments->offset++)
        for (arguments->phase = PHASE_RECALL; arguments->phase <= PHASE_OUTPUT; arguments->phase++)
            queue_launch(gpu->queue, KERNEL_gdn_unfused, grid, arguments);
}

// Takes the kernel with the most columns that the card's variant allows.
static void recur(Gpu *gpu, const GdnArguments *arguments) {
    size_t chosen = 0;
    for (size_t i = 0; i < COUNT_OF(RECURRENCE_KERNELS); i++)
        if (RECURRENCE_KERNELS[i].lanes == arguments->column_lanes &&
            RECURRENCE_KERNELS[i].columns <= gpu_variant(gpu, KNOB_GDN_COLUMNS))
            chosen = i;
    const int run = GDN_THREADS / arguments->column_lanes * RECURRENCE_KERNELS[chosen].columns;
    queue_launch(
        gpu->queue, RECURRENCE_KERNELS[chosen].kernel,
        grid_of(DIVIDE_UP(arguments->config.value_dim, run), arguments->config.value_heads, gpu->step->span_count),
        arguments);
}

bool gpu_prepare_gdn(Device *device, Op *op, Error *err) {
    const bool plain = device_wants_plain(device, OP_GDN);
    if (plain && op->gdn.journals.rows)
        return FAIL(err, ERROR_UNSUPPORTED, "on a GPU, the unfused GDN op cannot take drafts");
    op->variant = plain ? UNFUSED : FUSED;
    return true;
}

void gpu_gdn(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const GdnOp *gdn = &op->gdn;
    const GdnConfig *config = &gdn->config;
    const int rows = gpu->step->row_count, columns = config->value_heads * config->value_dim;
    GdnArguments arguments = {
        .step = gpu->scratch[SCRATCH_STEP],
        .qkv = floats_of(gdn->qkv),
        .gate = floats_of(gdn->gate),
        .alpha = floats_of(gdn->alpha),
        .beta = floats_of(gdn->beta),
        .conv = floats_of(gdn->conv),
        .decay_rate = floats_of(gdn->decay_rate),
        .dt_bias = floats_of(gdn->dt_bias),
        .norm = floats_of(gdn->norm),
        .states = floats_of(gdn->states),
        .journals = floats_of(gdn->journals.entries),
        .unit_vectors = gpu->scratch[SCRATCH_UNIT_VECTORS],
        .values = gpu->scratch[SCRATCH_VALUES],
        .gates = gpu->scratch[SCRATCH_GATES],
        .raw = gpu->scratch[SCRATCH_RAW],
        .output = floats_of(gdn->output),
        .state_floats = (int64_t)(gdn_state_bytes(config) / sizeof(float)),
        .history_offset = (int64_t)columns * gdn_key_stride(config),
        .key_stride = gdn_key_stride(config),
        .channels = gdn_channels(config),
        .column_lanes = column_lanes(config),
        .epsilon = gdn->epsilon,
        .journal_rows = gdn->journals.rows,
        .entry = gdn_journal_entry(config),
    };
    memcpy(&arguments.config, config, sizeof *config); // with its padding

    const int vectors = 2 * config->key_heads + config->value_heads;
    queue_launch(gpu->queue, KERNEL_gdn_convolve, grid_of(DIVIDE_UP(vectors, GDN_THREADS / 32), rows, 1), &arguments);
    if (op->variant == UNFUSED)
        recur_op_by_op(gpu, &arguments);
    else
        recur(gpu, &arguments);
    const int groups = groups_of(config->value_heads * ROUND_UP(config->value_dim, 8));
    GdnArguments *finish =
        queue_launch(gpu->queue, KERNEL_gdn_finish, grid_of(DIVIDE_UP(groups, GDN_THREADS / 32), rows, 1), &arguments);
    if (finish && config->value_dim % 8 == 0)
        gpu_offer_to_prepare(gpu, &finish->next, (Input){arguments.output, rows, .columns = columns}, false);
}
