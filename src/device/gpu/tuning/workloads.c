#include "device/gpu/tuning/workloads.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "quant/noise.h"

enum { SMALL = GROUP_COLUMNS, FOLLOWER_OUTPUTS = 16 };
static const float EPSILON = 1e-6f;

typedef struct {
    Rig *rig;
    const WorkSpec *spec;
    Workload work;
    int output_count;
} Maker;

static const char *const NAMES[] = {"an FFN", "a mixture", "attention", "GDN"};

static void open_device(const Maker *maker, DeviceLimits limits) {
    const WorkSpec *spec = maker->spec;
    limits.rows = spec->rows;
    limits.context = spec->depth + spec->rows;
    maker->rig->folds_weights = spec->folds;
    rig_open(maker->rig, limits);
}

static DeviceBuffer *random_floats(const Maker *maker, size_t count, float centre) {
    return rig_upload(maker->rig, rig_random(maker->rig, count, centre, 1), count);
}

static DeviceBuffer *new_rows(const Maker *maker, int width) {
    return rig_output(maker->rig, (size_t)maker->spec->rows * width);
}

static DeviceBuffer *compared(Maker *maker, DeviceBuffer *buffer, size_t floats) {
    maker->work.outputs[maker->output_count].buffer = buffer;
    maker->work.outputs[maker->output_count++].floats = floats;
    return buffer;
}

static DeviceBuffer *compared_rows(Maker *maker, int width) {
    return compared(maker, new_rows(maker, width), (size_t)maker->spec->rows * width);
}

// A large one is made up as it is packed, and is never on the host whole.
static const DeviceMatrix *new_matrix(const Maker *maker, WeightType type, int outputs, int columns) {
    Rig *rig = maker->rig;
    if (maker->spec->is_full_size && type != WEIGHT_F32)
        return rig_tensor(rig, &(Tensor){.type = type, .rows = outputs, .columns = columns, .random = true});
    const Weights weights = rig_weights(rig, type, outputs, columns, RANDOM_BYTES);
    return rig_matrix(rig, &weights);
}

static void add_op(Maker *maker, Op op) {
    maker->work.ops[maker->work.count++] = op;
}

static DeviceBuffer *add_input(Maker *maker, int width) {
    const DeviceBuffer *source = random_floats(maker, (size_t)maker->spec->rows * width, 0);
    DeviceBuffer *input = compared_rows(maker, width);
    add_op(maker, (Op){OP_NORM, .norm = {source, .width = width, .output = input}});
    return input;
}

static void add_follower(Maker *maker, const DeviceBuffer *input, int width, const DeviceBuffer *norm) {
    const Product product = {new_matrix(maker, maker->spec->type, FOLLOWER_OUTPUTS, width),
                             .output = compared_rows(maker, FOLLOWER_OUTPUTS)};
    add_op(maker, (Op){OP_MATMUL, .matmul = {input, .norm = norm, .epsilon = EPSILON, .products = {product}}});
}

static void make_ffn(Maker *maker) {
    const WorkSpec *spec = maker->spec;
    const int width = spec->is_full_size ? 5120 : SMALL, inner = spec->is_full_size ? 17408 : SMALL;
    open_device(maker, (DeviceLimits){.columns = inner});
    DeviceBuffer *x = add_input(maker, width), *hidden = new_rows(maker, inner);
    const DeviceBuffer *norm = random_floats(maker, (size_t)width, 1);
    MatmulOp up = {x, .norm = norm, .epsilon = EPSILON, .epilogue = EPILOGUE_GATED, .activation = ACTIVATION_SILU};
    for (int i = 0; i < 2; i++)
        up.products[i] = (Product){new_matrix(maker, spec->type, inner, width), .output = i ? NULL : hidden};
    add_op(maker, (Op){OP_MATMUL, .matmul = up});
    const Product down = {new_matrix(maker, spec->type, width, inner), .output = x};
    add_op(maker, (Op){OP_MATMUL, .matmul = {hidden, .epilogue = EPILOGUE_ADD, .products = {down}}});
    add_follower(maker, x, width, norm);
}

static void make_mixture(Maker *maker) {
    const WorkSpec *spec = maker->spec;
    const int width = spec->is_full_size ? 2048 : SMALL;
    const ExpertsConfig config =
        spec->is_full_size ? (ExpertsConfig){64, 8, 512, true} : (ExpertsConfig){3, 2, SMALL, true};
    open_device(maker, (DeviceLimits){.columns = width,
                                      .experts = {config.count, config.used, width, config.width, UINT32_MAX}});
    DeviceBuffer *x = add_input(maker, width);
    const DeviceBuffer *norm = random_floats(maker, (size_t)width, 1);
    MatmulOp routers = {x, .norm = norm, .epsilon = EPSILON};
    ExpertsOp experts = {config, x, .norm = norm, .epsilon = EPSILON, .epilogue = EPILOGUE_ADD, .output = x};
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const int count = kind == BANK_ROUTED ? config.count : 1;
        routers.products[kind].weights = new_matrix(maker, WEIGHT_F32, count, width);
        experts.banks[kind].scores = routers.products[kind].output = new_rows(maker, count);
        experts.banks[kind].gate = new_matrix(maker, spec->type, count * config.width, width);
        experts.banks[kind].up = new_matrix(maker, spec->type, count * config.width, width);
        experts.banks[kind].down = new_matrix(maker, spec->type, count * width, config.width);
    }
    add_op(maker, (Op){OP_MATMUL, .matmul = routers});
    add_op(maker, (Op){OP_EXPERTS, .experts = experts});
    add_follower(maker, x, width, norm);
}

// The bytes of f16 noise are sound K and V of either type.
static DeviceBuffer *random_pages(const Maker *maker, size_t bytes) {
    uint8_t *noise = rig_allocate(maker->rig, bytes);
    noise_bytes(&maker->rig->seed, bytes, noise);
    for (size_t high = 1; high < bytes; high += 2)
        noise[high] = (noise[high] & 0x83) | 0x24;
    return rig_upload(maker->rig, (const float *)noise, bytes / sizeof(float));
}

static void make_attention(Maker *maker) {
    const WorkSpec *spec = maker->spec;
    const int kv_heads = spec->is_full_size ? 4 : 1, heads = (spec->is_full_size ? 6 : 3) * kv_heads;
    const int width = heads * spec->head_dim;
    open_device(maker, (DeviceLimits){.columns = width, .heads = heads, .head_entries = width});
    AttentionOp op = {{heads, kv_heads, spec->head_dim, false, spec->kv_type, spec->kv_type},
                      .visibility = {.window = spec->window}};
    op.query = add_input(maker, width);
    op.key = random_floats(maker, (size_t)spec->rows * kv_heads * spec->head_dim, 0);
    op.value = random_floats(maker, (size_t)spec->rows * kv_heads * spec->head_dim, 0);
    op.pages = random_pages(maker, attention_page_bytes(&op.config) * DIVIDE_UP(spec->depth + spec->rows, PAGE_TOKENS));
    op.output = compared_rows(maker, width);
    add_op(maker, (Op){OP_ATTENTION, .attention = op});
}

// It reads state 0, and writes state 1.
static void make_gdn(Maker *maker) {
    const WorkSpec *spec = maker->spec;
    GdnOp op = {spec->is_full_size ? (GdnConfig){16, 48, 128, 128, 4, true} : (GdnConfig){1, 2, 128, 128, 4, true},
                .epsilon = EPSILON};
    const size_t heads = (size_t)op.config.value_heads, state_floats = gdn_state_bytes(&op.config) / sizeof(float);
    const int channels = gdn_channels(&op.config), width = op.config.value_heads * op.config.value_dim;
    open_device(maker, (DeviceLimits){.columns = channels, .gdn = op.config});
    op.qkv = add_input(maker, channels);
    op.gate = random_floats(maker, (size_t)spec->rows * width, 0);
    op.alpha = random_floats(maker, spec->rows * heads, 0);
    op.beta = random_floats(maker, spec->rows * heads, 0);
    op.conv = random_floats(maker, (size_t)op.config.conv_taps * channels, 0);
    op.decay_rate = random_floats(maker, heads, -1);
    op.dt_bias = random_floats(maker, heads, 0);
    op.norm = random_floats(maker, (size_t)op.config.value_dim, 1);
    op.states = rig_output(maker->rig, 2 * state_floats);
    maker->rig->device->write(maker->rig->device, op.states, 0, rig_random(maker->rig, state_floats, 0, 1),
                              sizeof(float) * state_floats);
    compared(maker, op.states, 2 * state_floats);
    op.output = compared_rows(maker, width);
    add_op(maker, (Op){OP_GDN, .gdn = op});
}

Workload workload_make(Rig *rig, const WorkSpec *spec) {
    static void (*const MAKERS[])(Maker *) = {make_ffn, make_mixture, make_attention, make_gdn};
    Maker maker = {rig, .spec = spec};
    if (spec->kind == WORK_ATTENTION)
        rig_subject(rig, "attention of %d rows, width %d, in %s", spec->rows, spec->head_dim,
                    kv_type_name(spec->kv_type));
    else
        rig_subject(rig, "%s of %d rows, in %s%s", NAMES[spec->kind], spec->rows, spec->folds ? "folded " : "",
                    weight_type_info(spec->type)->name);
    MAKERS[spec->kind](&maker);
    step_add_span(rig->step, &(Cursor){spec->depth, rig->counting, .read_state = 0, .write_state = 1}, rig->counting,
                  spec->rows);
    return maker.work;
}

static double run_passes(Rig *rig, const Workload *work, int passes, float input_scale) {
    const double start = clock_seconds();
    rig_begin(rig);
    for (int i = 0; i < passes * work->count; i++) {
        Op op = work->ops[i % work->count];
        if (i % work->count == 0)
            op.norm.scale = input_scale;
        rig_queue(rig, op);
    }
    rig_finish(rig, NULL, 0);
    return (clock_seconds() - start) / passes;
}

void workload_scramble(Rig *rig, const Workload *work) {
    run_passes(rig, work, 1, -0.5f);
}

WorkResult workload_run(Rig *rig, const Workload *work, int untimed, int runs, int passes) {
    WorkResult result = {.seconds = INFINITY};
    for (int run = 0; run < untimed; run++)
        run_passes(rig, work, passes, 1);
    for (int run = 0; run < runs; run++)
        result.seconds = fmin(result.seconds, run_passes(rig, work, passes, 1));
    for (int i = 0; i < MAX_WORK_OUTPUTS && work->outputs[i].buffer; i++) {
        const size_t bytes = sizeof(float) * work->outputs[i].floats;
        result.outputs =
            XXH3_128bits_withSeed(rig_finish(rig, work->outputs[i].buffer, bytes), bytes, result.outputs.low64);
    }
    return result;
}
