// A row's logits have the same bits however its sequence was cut into steps, whatever shared those steps, and on any
// number of threads.
#include <stdlib.h>
#include <string.h>

#include "model/model.h"
#include "rig.h"

enum {
    LENGTH = SEGMENT_KEYS + 45,
    SEQUENCES = 3,
    PAGES = DIVIDE_UP(LENGTH, PAGE_TOKENS), // each
    SNAPSHOT = SEQUENCES,                   // the slot after the sequences' own
};

typedef struct {
    Cursor cursor;
    int32_t tokens[LENGTH], pages[PAGES];
} Sequence;

typedef struct {
    Device *device;
    Model *model;
    Step *step;
    size_t row_bytes;
    Sequence sequences[SEQUENCES]; // the first is the one that is watched
    int first_picked;              // its position at the step's first output row
} Trial;

static void trial_open(Trial *trial, const Checkpoint *checkpoint, const TestDevice *on, int threads) {
    Error err;
    *trial = (Trial){.device = on->driver ? gpu_open(on->driver, test_pool(1), &err)
                                          : cpu_open(&on->kernels, test_pool(threads), &err),
                     .step = step_new(DEFAULT_STEP_ROWS, SEQUENCES * PAGES),
                     .row_bytes = sizeof(float) * checkpoint->config.vocabulary};
    assert_ok(trial->device, err);
    const ModelLimits limits = {LENGTH, DEFAULT_STEP_ROWS, SEQUENCES * PAGES, 0, SEQUENCES + 1, .output_rows = LENGTH};
    trial->model = model_load(checkpoint, placement_on(trial->device), &limits, &err);
    assert_ok(trial->model, err);
    uint64_t seed = 4;
    for (int s = 0; s < SEQUENCES; s++) {
        Sequence *sequence = &trial->sequences[s];
        sequence->cursor = (Cursor){0, sequence->pages, NO_STATE, .write_state = s};
        for (int i = 0; i < LENGTH; i++)
            sequence->tokens[i] = random_below(&seed, checkpoint->config.vocabulary);
        for (int i = 0; i < PAGES; i++)
            sequence->pages[i] = i * SEQUENCES + s;
    }
}

static void trial_close(Trial *trial) {
    model_free(trial->model);
    trial->device->close(trial->device);
    free(trial->step);
}

static bool is_done(const Trial *trial) {
    return trial->sequences[0].cursor.position == LENGTH;
}

// Adds up to `rows` more of a sequence to the step, and output rows them if it is the watched one.
static void add_rows(Trial *trial, int index, int rows) {
    Sequence *sequence = &trial->sequences[index];
    const int position = sequence->cursor.position;
    rows = MIN(rows, LENGTH - position);
    if (rows == 0)
        return;
    const int first = step_add_span(trial->step, &sequence->cursor, sequence->tokens + position, rows);
    for (int row = 0; index == 0 && row < rows; row++)
        step_add_output(trial->step, first + row);
    if (index == 0)
        trial->first_picked = position;
}

static const float *run_step(Trial *trial) {
    Error err;
    model_submit(trial->model, trial->step, (TopKRequest){0});
    const float *logits = model_collect(trial->model, &err);
    assert_ok(logits, err);
    return logits;
}

static void check_step(Trial *trial, const char *expected) {
    if (memcmp(run_step(trial), expected + trial->first_picked * trial->row_bytes,
               trial->step->output_count * trial->row_bytes) != 0)
        fail_msg("the %d rows from position %d differ", trial->step->output_count, trial->first_picked);
    step_clear(trial->step);
}

static void feed_in_odd_chunks(Trial *trial, const char *expected) {
    for (int rows = 1; !is_done(trial); rows = (2 * rows + 1) % 67 + 1) {
        add_rows(trial, 0, rows);
        check_step(trial, expected);
    }
}

static void feed_token_by_token(Trial *trial, const char *expected) {
    while (!is_done(trial)) {
        add_rows(trial, 0, 1);
        check_step(trial, expected);
    }
}

static void feed_beside_others(Trial *trial, const char *expected) {
    for (uint64_t seed = 5; !is_done(trial);) {
        add_rows(trial, 1, random_below(&seed, 3));
        add_rows(trial, 0, random_below(&seed, 2) ? 1 : 1 + random_below(&seed, 40));
        add_rows(trial, 2, random_below(&seed, 30));
        check_step(trial, expected);
    }
}

// The sequence goes astray after the snapshot, and leaves other keys in its pages. Restoring works twice.
static void feed_from_a_snapshot(Trial *trial, const char *expected) {
    enum { SHARED = 77 };
    Sequence *sequence = &trial->sequences[0];
    int32_t astray[LENGTH];
    memcpy(astray, trial->sequences[1].tokens, sizeof astray);
    memcpy(astray, sequence->tokens, SHARED * sizeof *astray);
    step_add_span(trial->step, &sequence->cursor, astray, SHARED + 50);
    trial->step->rows[SHARED - 1].save_state = SNAPSHOT;
    run_step(trial);
    step_clear(trial->step);
    for (int rows = 9; rows <= LENGTH; rows += LENGTH - 9) {
        sequence->cursor = (Cursor){SHARED, sequence->pages, SNAPSHOT, .write_state = 0};
        add_rows(trial, 0, rows);
        check_step(trial, expected);
    }
}

static void check_model(const char *path, KvType type, bool on_standin) {
    static const struct {
        void (*feed)(Trial *trial, const char *expected);
        int threads;
    } WAYS[] = {{feed_in_odd_chunks, 2}, {feed_token_by_token, 2}, {feed_beside_others, 5}, {feed_from_a_snapshot, 3}};
    Error err;
    Checkpoint *checkpoint = checkpoint_open_with(path, &(ConfigOverrides){.key_type = type, .value_type = type}, &err);
    assert_ok(checkpoint, err);
    TestDevice device = {0};
    for (int index = 0; test_device(index, &device); index++) {
        if (device.emulated || (device.driver && !on_standin && !tests_real_gpu()))
            continue;
        Trial whole, trial;
        trial_open(&whole, checkpoint, &device, 1);
        add_rows(&whole, 0, LENGTH);
        const char *expected = (const char *)run_step(&whole);
        assert_true(memcmp(expected, expected + whole.row_bytes, whole.row_bytes) != 0);
        for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
            trial_open(&trial, checkpoint, &device, WAYS[i].threads);
            WAYS[i].feed(&trial, expected);
            trial_close(&trial);
        }
        trial_close(&whole);
    }
    checkpoint_close(checkpoint);
}

// The stand-in GPU is slow, and takes some of the models only.
static void with_f16(void **path) {
    check_model(*path, KV_F16, strstr(*path, "qwen3") && !strstr(*path, "mini"));
}

static void with_q8_0(void **path) {
    check_model(*path, KV_Q8_0, strstr(*path, "qwen2"));
}

#define MODEL(path) {.name = (path), .test_func = with_f16, .initial_state = TEST_DATA "/" path}
#define MODEL_WITH_Q8_0(path) {.name = path " with q8_0", .test_func = with_q8_0, .initial_state = TEST_DATA "/" path}

// An argument is a pattern for the names of the tests to run, such as 'tiny/qwen35*'.
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        MODEL("tiny/llama/model"),
        MODEL("tiny/qwen2/model.gguf"),
        MODEL("tiny/qwen3/model"),
        MODEL("tiny/qwen35/model"),
        MODEL_WITH_Q8_0("tiny/qwen2/model.gguf"),
        MODEL_WITH_Q8_0("tiny/qwen35/model"),
        MODEL_WITH_Q8_0("tiny/qwen3moe/model"),
#ifndef COMPACT_KERNELS // minutes, under a sanitizer
        MODEL("tiny/qwen35moe/model.gguf"),
        MODEL("mini-qwen35/mini-qwen35-Q8_0.gguf"),
#endif
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
