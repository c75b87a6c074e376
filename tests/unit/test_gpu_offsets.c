// Weights, pages and states that lie more than 4 GiB into their allocations give the same bits as those at the start.
#include "device/gpu/ops.h"
#include "model/model.h"
#include "rig.h"

static const uint64_t FAR = (1ULL << 32) + (1 << 20);
enum { TOKENS = 40, CONTEXT = 2 * PAGE_TOKENS };

static void run_sequence(Model *model, int first_page, int state, size_t bytes, void *out) {
    int32_t tokens[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = 3 * i;
    Cursor cursor = {0, (int32_t[]){first_page, first_page + 1}, NO_STATE, .write_state = state};
    Step *step = step_new(DEFAULT_STEP_ROWS, 2);
    for (int rows = TOKENS - 1; cursor.position < TOKENS; rows = 1) {
        Error err;
        step_clear(step);
        step_add_output(step, step_add_span(step, &cursor, tokens + cursor.position, rows));
        model_submit(model, step, (TopKRequest){0});
        const float *logits = model_collect(model, &err);
        assert_ok(logits, err);
        memcpy(out, logits ? logits : out, bytes);
    }
    free(step);
}

static void check_pages_and_states(Device *device) {
    Error err;
    Checkpoint *checkpoint = checkpoint_open(TINY("qwen35/model.gguf"), &err);
    assert_ok(checkpoint, err);
    const ModelConfig *config = &checkpoint->config;
    const GraphNode *gdn = checkpoint->graph.nodes;
    while (gdn->op.kind != OP_GDN)
        gdn++;
    const int page = (int)(FAR / attention_page_bytes(&config->attention)),
              state = (int)(FAR / gdn_state_bytes(&gdn->op.gdn.config));
    Model *model =
        model_load(checkpoint, placement_on(device),
                   &(ModelLimits){CONTEXT, DEFAULT_STEP_ROWS, page + 2, 0, state + 1, .output_rows = 1}, &err);
    assert_ok(model, err);
    const size_t bytes = sizeof(float) * config->vocabulary;
    char *near = malloc(2 * bytes), *far = near + bytes;
    run_sequence(model, 0, 0, bytes, near);
    run_sequence(model, page, state, bytes, far);
    assert_memory_equal(near, far, bytes);

    // Had an offset wrapped, both runs would still agree; but the blocks would not be where they belong.
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        static char blocks[2][1 << 16];
        assert_true(model_save_block(model, kind, 0, blocks[0]) &&
                    model_save_block(model, kind, kind == BLOCK_PAGE ? page : state, blocks[1]));
        assert_memory_equal(blocks[0], blocks[1], 1024);
    }
    free(near);
    model_free(model);
    checkpoint_close(checkpoint);
}

// The matrix is too large to fill, so only its last panels are, and only the blocks that read them are looked at.
static void check_weights(Device *device) {
    enum { COLUMNS = GROUP_COLUMNS, PANEL_FLOATS = PANEL_OUTPUTS * COLUMNS };
    const int panel = (int)(FAR / (sizeof(float) * PANEL_FLOATS));
    Error err;
    assert_ok(device->reserve(device, &(DeviceLimits){.rows = 1, .columns = COLUMNS, .pages = 1}, &err), err);
    DeviceBuffer *weights = device->new_buffer(device, FAR + sizeof(float) * PANEL_FLOATS, NULL, &err);
    DeviceBuffer *output = weights ? device->new_buffer(device, sizeof(float) * COLUMNS, NULL, &err) : NULL;
    assert_ok(output, err);
    static float values[PANEL_FLOATS];
    for (int i = 0; i < PANEL_FLOATS; i++)
        values[i] = (float)i;
    device->write(device, weights, FAR, values, sizeof values);

    Step *step = step_new(DEFAULT_STEP_ROWS, 1);
    step_add_span(step, &(Cursor){0, (int32_t[]){0}, NO_STATE, .write_state = 0},
                  (int32_t[]){panel * PANEL_OUTPUTS + 5}, 1);
    device->begin(device, step);
    const DeviceMatrix matrix = {WEIGHT_F32, (panel + 1) * PANEL_OUTPUTS, COLUMNS, (const uint8_t *)weights};
    Op op = {OP_EMBED, .embed = {&matrix, .output = output}};
    assert_ok(device_prepare(device, &op, &err), err);
    device_run(device, &op);
    const float *row = device->wait(device, output, sizeof(float) * COLUMNS, &err);
    assert_ok(row, err);
    for (int i = 0; row && i < COLUMNS; i++)
        assert_int_equal((int)row[i], (i / 4 * PANEL_OUTPUTS + 5) * 4 + i % 4);
    free(step);
}

static void on_each_gpu(void **check) {
    TestDevice on = {0};
    for (int index = 0; test_device(index, &on); index++) {
        if (!on.driver)
            continue;
        Error err;
        Device *device = gpu_open(on.driver, test_pool(1), &err);
        assert_ok(device, err);
        ((void (*)(Device *))*check)(device);
        device->close(device);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        {.name = "pages and states", .test_func = on_each_gpu, .initial_state = check_pages_and_states},
        {.name = "weights", .test_func = on_each_gpu, .initial_state = check_weights},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
