// The attention and rotations ops against the reference.
#include <math.h>

#include "device/check/mixer.h"
#include "device/check/reference.h"
#include "quant/noise.h"

static const float EPSILON = 1e-6f;
static const double F16_ERROR = 1.5e-3; // from rounding two operands of about 1 to f16: 2^-11 each
// The reference rounds to q8_0 too. What is left is a late key's entry that the error of a float angle takes over a
// tie: a step of 1/64 moves a score by 1/64/√32 or so, and such a key, being rare, is one of many.
static const double Q8_0_ERROR = 2e-4;

enum { QUERY, KEY, VALUE };
enum { ZERO_ROW = 3 };

// With half_attention, Q and the probabilities are two more such operands, and q8_0 is widened to f16 on its way to
// them. Independent errors add as squares.
static double allowed_error(const Rig *rig, const AttentionConfig *config) {
    if (rig->target->half_attention)
        return hypot(F16_ERROR, F16_ERROR);
    return config->key_type == KV_Q8_0 && config->value_type == KV_Q8_0 ? Q8_0_ERROR : F16_ERROR;
}

static void queue_seeing(Device *device, const AttentionConfig *config, Visibility visibility,
                         const MixerBuffers *buffers) {
    device->rotations(device, config, buffers->rotations);
    device->attention(device, &(AttentionOp){
                                  .config = config,
                                  .visibility = visibility,
                                  .query = buffers->inputs[QUERY],
                                  .key = buffers->inputs[KEY],
                                  .value = buffers->inputs[VALUE],
                                  .query_norm = buffers->constants[QUERY],
                                  .key_norm = buffers->constants[KEY],
                                  .epsilon = EPSILON,
                                  .rotations = buffers->rotations,
                                  .pages = buffers->state,
                                  .output = buffers->output,
                              });
}

static void queue(Device *device, const void *config, const MixerBuffers *buffers) {
    queue_seeing(device, config, (Visibility){0}, buffers);
}

static void set_frequencies(AttentionConfig *config) {
    for (int i = 0; i < config->rotary_dim / 2; i++)
        config->frequencies[i] = powf(10000, -2.0f * (float)i / (float)config->rotary_dim);
}

// Draws the sequence's keys and values, again where q8_0 could round them either way. One key and one value stay all
// zeros, and have no scale.
static void draw_sequence(Rig *rig, const ReferenceAttention *op, float *keys, float *values) {
    const int kv_heads = op->config->kv_heads, dim = op->config->head_dim;
    for (int head = 0; head < op->rows * kv_heads; head++)
        for (bool drawn = head == ZERO_ROW * kv_heads; !drawn;) {
            for (int i = head * dim; i < (head + 1) * dim; i++) {
                keys[i] = noise_float(&rig->seed);
                values[i] = noise_float(&rig->seed);
            }
            drawn = !reference_near_tie(op, head % kv_heads, head / kv_heads);
        }
}

void check_attention(Rig *rig, AttentionConfig config, bool normalized, MixerRun run) {
    const int dim = config.head_dim, width = config.heads * dim, kv_width = config.kv_heads * dim;
    const int query_width = width * (config.gated ? 2 : 1);
    const size_t rows = (size_t)run.rows + SECOND_ROWS;
    set_frequencies(&config);
    const float *queries = rig_random(rig, rows * query_width, 0, 1);
    const float *query_norm = normalized ? rig_random(rig, (size_t)dim, 1, 0.5f) : NULL;
    const float *key_norm = normalized ? rig_random(rig, (size_t)dim, 1, 0.5f) : NULL;
    float *keys = rig_allocate(rig, sizeof *keys * rows * kv_width);
    float *values = rig_allocate(rig, sizeof *values * rows * kv_width);
    double *want = rig_allocate(rig, sizeof *want * rows * width);
    for (int first = 0; first <= run.rows; first += run.rows) {
        const ReferenceAttention op = {
            .config = &config,
            .query = queries + first * query_width,
            .key = keys + first * kv_width,
            .value = values + first * kv_width,
            .query_norm = query_norm,
            .key_norm = key_norm,
            .epsilon = EPSILON,
            .rows = first ? SECOND_ROWS : run.rows,
        };
        draw_sequence(rig, &op, keys + first * kv_width, values + first * kv_width);
        if (!reference_attention(&op, want + first * width))
            rig_out_of_memory(rig);
    }
    rig_subject(rig, "attention, K %s, V %s, %d rows, %d heads of %d over %d", kv_type_name(config.key_type),
                kv_type_name(config.value_type), run.rows, config.heads, dim, config.kv_heads);
    check_mixer(rig, &(Mixer){
                         .run = run,
                         .limits = {.heads = config.heads, .head_dim = dim},
                         .config = &config,
                         .queue = queue,
                         .inputs = {{queries, query_width, false}, {keys, kv_width, true}, {values, kv_width, true}},
                         .constants = {{query_norm, dim, false}, {key_norm, dim, false}},
                         .page_bytes = attention_page_bytes(&config),
                         .width = width,
                         .want = want,
                         .error = allowed_error(rig, &config),
                     });
}

// The block straddles the end of the second segment, and the windows start inside it, in it, and around its start.
void check_draft_attention(Rig *rig, AttentionConfig config) {
    enum { STORED = 507, BLOCK = 9, ROWS = STORED + BLOCK, PAGES = DIVIDE_UP(ROWS, PAGE_TOKENS) };
    static const Visibility WAYS[] = {{0, true}, {4, true}, {70, false}, {255, true}};
    config.gated = false;
    const size_t width = (size_t)config.heads * config.head_dim, kv_width = (size_t)config.kv_heads * config.head_dim;
    set_frequencies(&config);
    rig_open(rig, (DeviceLimits){.context = ROWS, .heads = config.heads, .head_dim = config.head_dim, .pages = PAGES});
    float *keys = rig_allocate(rig, sizeof *keys * ROWS * kv_width),
          *values = rig_allocate(rig, sizeof *values * ROWS * kv_width);
    double *want = rig_allocate(rig, sizeof *want * ROWS * width);
    int32_t *counting = rig_allocate(rig, sizeof *counting * ROWS);
    for (int i = 0; i < ROWS; i++)
        counting[i] = i;
    ReferenceAttention op = {
        &config, rig_random(rig, ROWS * width, 0, 1), keys, values, .rows = ROWS, .first_query = STORED};
    draw_sequence(rig, &op, keys, values);

    MixerBuffers buffers = {.state = rig_output(rig, attention_page_bytes(&config) * PAGES / sizeof(float)),
                            .rotations = rig_output(rig, (size_t)STORED * config.rotary_dim),
                            .output = rig_output(rig, BLOCK * width)};
    for (int way = -1; way < (int)COUNT_OF(WAYS); way++) {
        const size_t first = way < 0 ? 0 : STORED, rows = way < 0 ? STORED : BLOCK;
        op.visibility = WAYS[MAX(way, 0)];
        buffers.inputs[QUERY] = way < 0 ? NULL : rig_upload(rig, op.query + first * width, rows * width);
        buffers.inputs[KEY] = rig_upload(rig, keys + first * kv_width, rows * kv_width);
        buffers.inputs[VALUE] = rig_upload(rig, values + first * kv_width, rows * kv_width);
        rig_subject(rig, "attention of a draft block, %d heads of %d, window %d, %s", config.heads, config.head_dim,
                    op.visibility.window, op.visibility.sees_span ? "not causal" : "causal");
        step_clear(rig->step);
        step_add_span(rig->step, &(Cursor){(int)first, .pages = counting}, counting, (int)rows);
        rig->device->begin(rig->device, rig->step);
        queue_seeing(rig->device, &config, op.visibility, &buffers);
        rig_finish(rig, NULL, 0);
        if (way >= 0 && !reference_attention(&op, want))
            rig_out_of_memory(rig);
        const float *got = rig_read(rig, buffers.output, BLOCK * width);
        for (size_t i = 0; way >= 0 && i < BLOCK * width; i++)
            rig_expect_near(rig, i, (int)width, got[i], want[STORED * width + i], allowed_error(rig, &config));
    }
}

enum { BAD_DIM = 64 };

// Rows before the bad entry stay finite, and it shows in every row from its own on.
static void check_bad_entry(Rig *rig, KvType type, int input, float bad) {
    enum { ROWS = 40, BAD_ROW = 19, BAD_ENTRY = 37, COUNT = ROWS * BAD_DIM };
    const AttentionConfig config = {
        1, 1, BAD_DIM, .rotary_dim = 2, .amplitude = 1, .key_type = type, .value_type = type};
    MixerBuffers buffers = {
        .state = rig_output(rig, attention_page_bytes(&config) * DIVIDE_UP(ROWS, PAGE_TOKENS) / sizeof(float)),
        .rotations = rig_output(rig, (size_t)ROWS * config.rotary_dim),
        .output = rig_output(rig, COUNT),
    };
    for (int i = QUERY; i <= VALUE; i++) {
        float *values = rig_random(rig, COUNT, 0, 1);
        if (i == input)
            values[BAD_ROW * BAD_DIM + BAD_ENTRY] = bad;
        buffers.inputs[i] = rig_upload(rig, values, COUNT);
    }
    rig_subject(rig, "attention, %g in a %s %s of row %d", bad, kv_type_name(type), input == KEY ? "key" : "value",
                BAD_ROW);
    rig_plain_step(rig, ROWS);
    rig->device->begin(rig->device, rig->step);
    queue(rig->device, &config, &buffers);
    rig_finish(rig, NULL, 0);
    const float *got = rig_read(rig, buffers.output, COUNT);
    for (int row = 0; row < ROWS; row++)
        if ((bool)isfinite(got[row * BAD_DIM + BAD_ENTRY]) != (row < BAD_ROW))
            rig_mismatch(rig, "row %d, index %d: got %g, wanted a value that is %sfinite", row, BAD_ENTRY,
                         got[row * BAD_DIM + BAD_ENTRY], row < BAD_ROW ? "" : "not ");
}

void check_attention_not_finite(Rig *rig) {
    rig_open(rig, (DeviceLimits){.head_dim = BAD_DIM});
    for (KvType type = KV_F16; type <= KV_Q8_0; type++) {
        check_bad_entry(rig, type, KEY, NAN);
        check_bad_entry(rig, type, VALUE, NAN);
        check_bad_entry(rig, type, VALUE, -INFINITY);
        check_bad_entry(rig, type, VALUE, 1e7f); // too large for either type
    }
    check_bad_entry(rig, KV_Q8_0, KEY, INFINITY); // in f16 it may score -∞, which is a weight of 0
}

// The angle is a float, as in the models' own code; its sine and cosine must stay accurate however large it is.
void check_far_rotations(Rig *rig) {
    enum { CONTEXT = 1 << 18, ROWS = 3, DIM = 32, PAIRS = DIM / 2 };
    AttentionConfig config = {1, 1, DIM, .rotary_dim = DIM, .amplitude = 1.2f};
    set_frequencies(&config);
    rig_open(rig, (DeviceLimits){.context = CONTEXT, .head_dim = DIM});
    const int32_t *zeros = rig_allocate(rig, sizeof *zeros * CONTEXT / PAGE_TOKENS);
    DeviceBuffer *output = rig_output(rig, (size_t)ROWS * DIM);
    rig_subject(rig, "rotations, width %d, from position %d", DIM, CONTEXT - ROWS);
    step_add_span(rig->step, &(Cursor){CONTEXT - ROWS, zeros, NO_STATE, .write_state = 0}, zeros, ROWS);
    rig->device->begin(rig->device, rig->step);
    rig->device->rotations(rig->device, &config, output);
    rig_finish(rig, NULL, 0);
    const float *got = rig_read(rig, output, (size_t)ROWS * DIM);
    for (int i = 0; i < ROWS * DIM; i++) {
        const int position = rig->step->rows[i / DIM].position;
        const double angle = (float)position * config.frequencies[i % PAIRS];
        rig_expect_near(rig, (size_t)i, DIM, got[i], config.amplitude * (i % DIM < PAIRS ? cos(angle) : sin(angle)),
                        1e-6);
    }
}
