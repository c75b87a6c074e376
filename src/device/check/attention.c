// The attention and rotations ops against the reference.
#include <math.h>
#include <string.h>

#include "device/check/mixer.h"
#include "device/check/reference.h"
#include "quant/noise.h"

static const float EPSILON = 1e-6f;
static const double F16_ERROR = 1.5e-3; // from rounding two operands of about 1 to f16: 2^-11 each
// The reference rounds to q8_0 too. What is left is a late key's entry that the error of a float angle takes over a
// tie: a step of 1/64 moves a score by 1/64/√32 or so, and such a key, being rare, is one of many.
static const double Q8_0_ERROR = 2e-4;

enum { QUERY, KEY, VALUE };
enum { ZERO_ROW = 3, QUERY_SCALE_CONTEXT = 8 };

// A layer, with random inputs for some sequences, one after another, and the reference's outputs.
typedef struct {
    AttentionCase form;
    RopeTable rope;
    int widths[3], width; // of a row of each input, and of the output
    float *inputs[3];
    const float *norms[2]; // for queries and keys, or NULL
    double *want;
} Layer;

// With half_attention, Q and the probabilities are two more such operands, and q8_0 is widened to f16 on its way to
// them. Independent errors add as squares.
static double allowed_error(const Rig *rig, const AttentionConfig *config) {
    if (rig->target->half_attention)
        return hypot(F16_ERROR, F16_ERROR);
    return config->key_type == KV_Q8_0 && config->value_type == KV_Q8_0 ? Q8_0_ERROR : F16_ERROR;
}

static RopeTable rope_of(const AttentionCase *form) {
    RopeTable rope = {
        .rotary_dim = form->rotary_dim,
        .amplitude = form->amplitude != 0 ? form->amplitude : 1,
        .query_scale_beta = form->query_scale_beta,
        .query_scale_context = QUERY_SCALE_CONTEXT,
    };
    for (int i = 0; i < rope.rotary_dim / 2; i++)
        rope.frequencies[i] = powf(10000, -2.0f * (float)i / (float)rope.rotary_dim);
    return rope;
}

static Layer *new_layer(Rig *rig, AttentionCase form, int rows) {
    const AttentionConfig *config = &form.config;
    const int width = config->heads * config->head_dim, kv_width = config->kv_heads * config->head_dim;
    Layer *layer = rig_allocate(rig, sizeof *layer);
    *layer = (Layer){form, rope_of(&form), {config->gated ? 2 * width : width, kv_width, kv_width}, .width = width};
    layer->inputs[QUERY] = rig_random(rig, (size_t)rows * layer->widths[QUERY], 0, 1);
    for (int i = QUERY; i <= KEY; i++) {
        layer->norms[i] = form.normalized ? rig_random(rig, (size_t)config->head_dim, 1, 0.5f) : NULL;
        layer->inputs[KEY + i] = rig_allocate(rig, sizeof(float) * rows * kv_width);
    }
    layer->want = rig_allocate(rig, sizeof *layer->want * rows * width);
    return layer;
}

static float *input_from(const Layer *layer, int input, int row) {
    return layer->inputs[input] + (size_t)row * layer->widths[input];
}

// The sequence that starts at one of the layer's rows.
static ReferenceAttention sequence_at(const Layer *layer, int first_row, int rows) {
    return (ReferenceAttention){
        .config = &layer->form.config,
        .rope = &layer->rope,
        .scale = layer->form.scale != 0 ? layer->form.scale : 1 / sqrt(layer->form.config.head_dim),
        .query = input_from(layer, QUERY, first_row),
        .key = input_from(layer, KEY, first_row),
        .value = input_from(layer, VALUE, first_row),
        .query_norm = layer->norms[QUERY],
        .key_norm = layer->norms[KEY],
        .epsilon = EPSILON,
        .rows = rows,
        .visibility = layer->form.visibility,
    };
}

// Draws a sequence's keys and values, again where q8_0 could round them either way. One key and one value stay all
// zeros, and have no scale.
static void draw_sequence(Rig *rig, const Layer *layer, int first_row, int rows) {
    const ReferenceAttention sequence = sequence_at(layer, first_row, rows);
    const int kv_heads = layer->form.config.kv_heads, dim = layer->form.config.head_dim;
    float *keys = input_from(layer, KEY, first_row), *values = input_from(layer, VALUE, first_row);
    for (int head = 0; head < rows * kv_heads; head++)
        for (bool drawn = head == ZERO_ROW * kv_heads; !drawn;) {
            for (int i = head * dim; i < (head + 1) * dim; i++) {
                keys[i] = noise_float(&rig->seed);
                values[i] = noise_float(&rig->seed);
            }
            drawn = !reference_near_tie(&sequence, head % kv_heads, head / kv_heads);
        }
}

// Works out what is wanted of a sequence's rows from `first_query` on, which are one span.
static void solve_sequence(Rig *rig, const Layer *layer, int first_row, int rows, int first_query) {
    ReferenceAttention sequence = sequence_at(layer, first_row, rows);
    sequence.first_query = first_query;
    if (!reference_attention(&sequence, layer->want + (size_t)first_row * layer->width))
        rig_out_of_memory(rig);
}

static void name_layer(Rig *rig, const Layer *layer, int rows) {
    const AttentionConfig *config = &layer->form.config;
    rig_subject(rig, "attention, K %s, V %s, %d rows, %d heads of %d over %d, window %d, %s",
                kv_type_name(config->key_type), kv_type_name(config->value_type), rows, config->heads, config->head_dim,
                config->kv_heads, layer->form.visibility.window,
                layer->form.visibility.sees_span ? "two-way" : "causal");
}

static void queue_rotations(Rig *rig, const Layer *layer, const MixerBuffers *buffers) {
    if (layer->rope.rotary_dim)
        rig_queue(rig, (Op){OP_ROTATIONS, .rotations = {&layer->rope, buffers->rotations}});
}

static Op op_of(const Layer *layer, const MixerBuffers *buffers) {
    return (Op){OP_ATTENTION, .attention = {
                                  .config = layer->form.config,
                                  .visibility = layer->form.visibility,
                                  .scale = layer->form.scale,
                                  .windowed = layer->form.visibility.window != 0,
                                  .query = buffers->inputs[QUERY],
                                  .key = buffers->inputs[KEY],
                                  .value = buffers->inputs[VALUE],
                                  .query_norm = buffers->constants[QUERY],
                                  .key_norm = buffers->constants[KEY],
                                  .epsilon = EPSILON,
                                  .rope = layer->rope.rotary_dim ? &layer->rope : NULL,
                                  .rotations = layer->rope.rotary_dim ? buffers->rotations : NULL,
                                  .pages = buffers->state,
                                  .output = buffers->output,
                              }};
}

static void queue(Rig *rig, const void *layer, const MixerBuffers *buffers) {
    queue_rotations(rig, layer, buffers);
    rig_queue(rig, op_of(layer, buffers));
}

static void widen_for(const Layer *layer, DeviceLimits *limits) {
    const Op op = op_of(layer, &(MixerBuffers){0});
    op_widen_limits(&op, limits);
}

void check_attention(Rig *rig, AttentionCase form, MixerRun run) {
    const Layer *layer = new_layer(rig, form, run.rows + SECOND_ROWS);
    for (int first = 0; first <= run.rows; first += run.rows) {
        draw_sequence(rig, layer, first, first ? SECOND_ROWS : run.rows);
        solve_sequence(rig, layer, first, first ? SECOND_ROWS : run.rows, 0);
    }
    Mixer mixer = {
        .run = run,
        .config = layer,
        .queue = queue,
        .page_bytes = attention_page_bytes(&form.config),
        .window = form.visibility.window,
        .rotation_floats = rotation_floats(&layer->rope),
        .width = layer->width,
        .want = layer->want,
        .error = allowed_error(rig, &form.config),
    };
    widen_for(layer, &mixer.limits);
    for (int i = QUERY; i <= VALUE; i++)
        mixer.inputs[i] = (MixerArray){layer->inputs[i], layer->widths[i], .cached = i != QUERY && !mixer.window};
    for (int i = QUERY; i <= KEY; i++)
        mixer.constants[i] = (MixerArray){layer->norms[i], form.config.head_dim, false};
    name_layer(rig, layer, run.rows);
    check_mixer(rig, &mixer);
}

static DeviceBuffer *new_pages(Rig *rig, const Layer *layer, int count) {
    return rig_output(rig, attention_page_bytes(&layer->form.config) * count / sizeof(float));
}

// The buffers for a step of some of a layer's rows.
static MixerBuffers upload_rows(Rig *rig, const Layer *layer, int first_row, int rows, DeviceBuffer *pages) {
    MixerBuffers buffers = {
        .state = pages,
        .rotations = rig_output(rig, (size_t)rows * rotation_floats(&layer->rope)),
        .output = rig_output(rig, (size_t)rows * layer->width),
    };
    for (int i = QUERY; i <= VALUE; i++)
        buffers.inputs[i] = rig_upload(rig, input_from(layer, i, first_row), (size_t)rows * layer->widths[i]);
    for (int i = QUERY; i <= KEY; i++)
        buffers.constants[i] = rig_upload(rig, layer->norms[i], (size_t)layer->form.config.head_dim);
    return buffers;
}

// Runs the rig's step, whose rows are the layer's from `first_row` on.
static const float *run_step(Rig *rig, const Layer *layer, int first_row, DeviceBuffer *pages) {
    const MixerBuffers buffers = upload_rows(rig, layer, first_row, rig->step->row_count, pages);
    rig_begin(rig);
    queue(rig, layer, &buffers);
    return rig_result(rig, buffers.output, (size_t)rig->step->row_count * layer->width);
}

static void expect_rows(Rig *rig, const Layer *layer, int first_row, int rows, const float *got) {
    for (size_t i = 0, at = (size_t)first_row * layer->width; i < (size_t)rows * layer->width; i++, at++)
        rig_expect_near(rig, at, layer->width, got[i], layer->want[at], allowed_error(rig, &layer->form.config));
}

// Stores a sequence's first rows with no queries, and makes the rig's step its next `more`.
static void store_first_rows(Rig *rig, const Layer *const *layers, DeviceBuffer *const *pages, int count, int rows,
                             int more) {
    rig_plain_step(rig, rows);
    rig_begin(rig);
    for (int i = 0; i < count; i++) {
        MixerBuffers buffers = upload_rows(rig, layers[i], 0, rows, pages[i]);
        buffers.inputs[QUERY] = NULL;
        queue(rig, layers[i], &buffers);
    }
    rig_finish(rig, NULL, 0);
    step_clear(rig->step);
    step_add_span(rig->step, &(Cursor){rows, .pages = rig->counting}, rig->counting, more);
}

// The block straddles the end of the second segment, and the windows start inside it, in it, and around its start.
void check_block_attention(Rig *rig, AttentionCase form) {
    enum { STORED = 507, BLOCK = 9, ROWS = STORED + BLOCK };
    static const Visibility WAYS[] = {{0, true}, {4, true}, {70, false}, {255, true}};
    Layer *layer = new_layer(rig, form, ROWS);
    DeviceLimits limits = {.context = ROWS};
    widen_for(layer, &limits);
    rig_open(rig, limits);
    draw_sequence(rig, layer, 0, ROWS);
    DeviceBuffer *pages = new_pages(rig, layer, DIVIDE_UP(ROWS, PAGE_TOKENS));
    name_layer(rig, layer, STORED);
    store_first_rows(rig, (const Layer *[]){layer}, &pages, 1, STORED, BLOCK);
    for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
        layer->form.visibility = WAYS[i];
        name_layer(rig, layer, BLOCK);
        solve_sequence(rig, layer, 0, ROWS, STORED);
        expect_rows(rig, layer, STORED, BLOCK, run_step(rig, layer, STORED, pages));
    }
}

// A GPU's segments grow longer at 8,192 keys, and the rows straddle the end of the first of those. All of them together
// are too many to be split there, and the last few are not.
void check_far_attention(Rig *rig) {
    enum { STORED = 8192 + 1024 - 66, BLOCK = 70, ROWS = STORED + BLOCK, LAST = 7 };
    const Layer *layer = new_layer(rig, (AttentionCase){{1, 1, .head_dim = 32}, .scale = 0.3f}, ROWS);
    DeviceLimits limits = {.rows = STORED, .context = ROWS};
    widen_for(layer, &limits);
    rig_open(rig, limits);
    draw_sequence(rig, layer, 0, ROWS);
    solve_sequence(rig, layer, 0, ROWS, STORED);
    DeviceBuffer *pages = new_pages(rig, layer, DIVIDE_UP(ROWS, PAGE_TOKENS));
    name_layer(rig, layer, ROWS);
    store_first_rows(rig, &layer, &pages, 1, STORED, BLOCK);
    const float *together = run_step(rig, layer, STORED, pages);
    expect_rows(rig, layer, STORED, BLOCK, together);
    step_clear(rig->step);
    step_add_span(rig->step, &(Cursor){ROWS - LAST, .pages = rig->counting}, rig->counting, LAST);
    rig_expect_same(rig, "the last rows differ when alone", run_step(rig, layer, ROWS - LAST, pages),
                    together + (BLOCK - LAST) * layer->width, LAST, layer->width);
}

void check_two_way_attention(Rig *rig, AttentionCase form, const int *lengths) {
    DeviceLimits limits = {0};
    for (const int *length = lengths; *length; length++) {
        limits.rows += *length;
        limits.pages += DIVIDE_UP(*length, PAGE_TOKENS);
        limits.context = MAX(limits.context, *length);
    }
    form.visibility.sees_span = true;
    const Layer *layer = new_layer(rig, form, limits.rows);
    widen_for(layer, &limits);
    rig_open(rig, limits);
    name_layer(rig, layer, limits.rows);
    for (const int *length = lengths; *length; length++) {
        draw_sequence(rig, layer, rig->step->row_count, *length);
        solve_sequence(rig, layer, rig->step->row_count, *length, 0);
        step_add_span(rig->step, &(Cursor){.pages = rig->counting + rig->step->page_count}, rig->counting, *length);
    }
    const float *together = run_step(rig, layer, 0, new_pages(rig, layer, limits.pages));
    expect_rows(rig, layer, 0, limits.rows, together);
    for (int first = 0; *lengths; first += *lengths++) {
        rig_plain_step(rig, *lengths);
        const float *alone = run_step(rig, layer, first, new_pages(rig, layer, DIVIDE_UP(*lengths, PAGE_TOKENS)));
        rig_expect_same(rig, "a span differs when alone", alone, together + (size_t)first * layer->width, *lengths,
                        layer->width);
    }
}

// There are more pairs of a group and a window than a GPU holds plans for, and some pairs come again.
void check_unlike_layers(Rig *rig) {
    enum { LAYERS = 12, STORED = SEGMENT_KEYS + 2, BLOCK = 7, ROWS = STORED + BLOCK };
    const Layer *layers[LAYERS];
    DeviceBuffer *pages[LAYERS];
    MixerBuffers buffers[LAYERS];
    DeviceLimits limits = {.context = ROWS};
    for (int i = 0; i < LAYERS; i++) {
        const AttentionCase form = {
            .config = {.heads = 1 + i % 5, .kv_heads = 1, .head_dim = i % 3 ? 32 : 64},
            .rotary_dim = i % 3 * 16,
            .visibility = {.window = i % 2 ? 6 : 0},
        };
        layers[i] = new_layer(rig, form, ROWS);
        draw_sequence(rig, layers[i], 0, ROWS);
        solve_sequence(rig, layers[i], 0, ROWS, STORED);
        widen_for(layers[i], &limits);
    }
    rig_open(rig, limits);
    rig_subject(rig, "attention, %d unlike layers in one step", LAYERS);
    for (int i = 0; i < LAYERS; i++) {
        pages[i] = new_pages(rig, layers[i], DIVIDE_UP(ROWS, PAGE_TOKENS));
        buffers[i] = upload_rows(rig, layers[i], STORED, BLOCK, pages[i]);
    }
    store_first_rows(rig, layers, pages, LAYERS, STORED, BLOCK);
    rig_begin(rig);
    for (int i = 0; i < LAYERS; i++)
        queue_rotations(rig, layers[i], &buffers[i]);
    for (int i = 0; i < LAYERS; i++)
        rig_queue(rig, op_of(layers[i], &buffers[i]));
    for (int i = 0; i < LAYERS; i++) {
        rig_subject(rig, "attention, layer %d of %d unlike ones in one step", i, LAYERS);
        expect_rows(rig, layers[i], STORED, BLOCK,
                    rig_result(rig, buffers[i].output, (size_t)BLOCK * layers[i]->width));
    }
}

enum { BAD_DIM = 64 };

// The bad entry shows in every row that sees it, and in no other.
static void check_bad_entry(Rig *rig, KvType type, int window, int input, float bad) {
    enum { ROWS = 40, BAD_ROW = 19, BAD_ENTRY = 37 };
    const AttentionCase form = {
        {1, 1, BAD_DIM, .key_type = type, .value_type = type}, .rotary_dim = 2, .visibility = {.window = window}};
    const Layer *layer = new_layer(rig, form, ROWS);
    draw_sequence(rig, layer, 0, ROWS);
    input_from(layer, input, BAD_ROW)[BAD_ENTRY] = bad;
    rig_subject(rig, "attention, window %d, %g in a %s %s of row %d", window, bad, kv_type_name(type),
                input == KEY ? "key" : "value", BAD_ROW);
    rig_plain_step(rig, ROWS);
    const float *got = run_step(rig, layer, 0, new_pages(rig, layer, DIVIDE_UP(ROWS, PAGE_TOKENS)));
    for (int row = 0; row < ROWS; row++) {
        const bool sees = row >= BAD_ROW && (!window || row < BAD_ROW + window);
        if ((bool)isfinite(got[row * BAD_DIM + BAD_ENTRY]) == sees)
            rig_mismatch(rig, "row %d, index %d: got %g, wanted a value that is %sfinite", row, BAD_ENTRY,
                         got[row * BAD_DIM + BAD_ENTRY], sees ? "not " : "");
    }
}

void check_attention_not_finite(Rig *rig) {
    rig_open(rig, (DeviceLimits){.heads = 1, .head_entries = BAD_DIM});
    for (int window = 0; window <= 7; window += 7) {
        for (KvType type = KV_F16; type <= KV_Q8_0; type++) {
            check_bad_entry(rig, type, window, KEY, NAN);
            check_bad_entry(rig, type, window, VALUE, NAN);
            check_bad_entry(rig, type, window, VALUE, -INFINITY);
            check_bad_entry(rig, type, window, VALUE, 1e7f); // too large for either type
        }
        check_bad_entry(rig, KV_Q8_0, window, KEY, INFINITY); // in f16 it may score -∞, which is a weight of 0
    }
}

// The angle is a float, as in the models' own code; its sine and cosine must stay accurate however large it is.
void check_far_rotations(Rig *rig) {
    enum { CONTEXT = 1 << 18, ROWS = 3, DIM = 32, PAIRS = DIM / 2 };
    const RopeTable rope = rope_of(&(AttentionCase){.rotary_dim = DIM, .amplitude = 1.2f});
    const int floats = rotation_floats(&rope);
    rig_open(rig, (DeviceLimits){.context = CONTEXT});
    DeviceBuffer *output = rig_output(rig, (size_t)ROWS * floats);
    rig_subject(rig, "rotations, width %d, from position %d", DIM, CONTEXT - ROWS);
    step_add_span(rig->step, &(Cursor){CONTEXT - ROWS, .pages = rig->counting}, rig->counting, ROWS);
    rig_begin(rig);
    rig_queue(rig, (Op){OP_ROTATIONS, .rotations = {&rope, output}});
    const float *got = rig_result(rig, output, (size_t)ROWS * floats);
    for (int row = 0; row < ROWS; row++)
        for (int i = 0, at = row * floats; i < DIM; i++, at++) {
            const double angle = (float)rig->step->rows[row].position * rope.frequencies[i % PAIRS];
            rig_expect_near(rig, (size_t)at, floats, got[at], rope.amplitude * (i < PAIRS ? cos(angle) : sin(angle)),
                            1e-6);
        }
}
