// The Gated DeltaNet op. Its variant is the kernel that runs the recurrence.
#include <string.h>

#include "device/gpu/ops.h"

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

bool gpu_prepare_gdn(Device *device, Op *op, Error *err) {
    const bool plain = device_wants_plain(device, OP_GDN);
    if (plain && op->gdn.journals.rows)
        return FAIL(err, ERROR_UNSUPPORTED, "on a GPU, the unfused GDN op cannot take drafts");
    op->variant = plain                                ? KERNEL_gdn_unfused
                  : column_lanes(&op->gdn.config) == 8 ? KERNEL_gdn_recur_8
                                                       : KERNEL_gdn_recur_32;
    return true;
}

void gpu_gdn(Device *device, const Op *op) {
    Gpu *gpu = (Gpu *)device;
    const GdnOp *gdn = &op->gdn;
    const GdnConfig *config = &gdn->config;
    const int rows = gpu->step->row_count, columns = config->value_heads * config->value_dim,
              lanes = column_lanes(config);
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
        .prepared = {.columns = columns, .groups = groups_of(columns)},
        .state_floats = (int64_t)(gdn_state_bytes(config) / sizeof(float)),
        .history_offset = (int64_t)columns * config->key_dim,
        .channels = gdn_channels(config),
        .column_lanes = lanes,
        .epsilon = gdn->epsilon,
        .journal_rows = gdn->journals.rows,
        .entry = gdn_journal_entry(config),
    };
    memcpy(&arguments.config, config, sizeof *config); // with its padding

    const int vectors = 2 * config->key_heads + config->value_heads;
    queue_launch(gpu->queue, KERNEL_gdn_convolve, grid_of(DIVIDE_UP(vectors, GDN_THREADS / 32), rows, 1), &arguments);
    if (op->variant == KERNEL_gdn_unfused)
        recur_op_by_op(gpu, &arguments);
    else
        queue_launch(
            gpu->queue, (Kernel)op->variant,
            grid_of(DIVIDE_UP(config->value_dim, GDN_THREADS / lanes), config->value_heads, gpu->step->span_count),
            &arguments);
    queue_launch(gpu->queue, KERNEL_gdn_finish, grid_of(groups_of(columns), rows, 1), &arguments);
}
