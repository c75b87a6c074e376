// A row's logits have the same bits however its sequence was cut into steps, whatever shared those steps, and on any
// number of threads.
#include <stdlib.h>
#include <string.h>

#include "model/family.h"
#include "model/model.h"
#include "rig.h"

enum {
    LENGTH = SEGMENT_KEYS + 45,
    SEQUENCES = 3,
    PAGES = DIVIDE_UP(LENGTH, PAGE_TOKENS), // each
    SNAPSHOT = SEQUENCES,                   // the state after the sequences' own
};

typedef struct {
    Cursor cursor;
    int32_t tokens[LENGTH], pages[PAGES], window_pages[PAGES];
} Sequence;

typedef struct {
    Device *device;
    Model *model;
    Step *step;
    size_t row_bytes;
    Sequence sequences[SEQUENCES]; // the first is the one that is watched
    int first_output;              // its position at the step's first output row
} Trial;

static void trial_open(Trial *trial, const Checkpoint *checkpoint, const TestDevice *on, int threads) {
    Error err;
    *trial = (Trial){.device = on->driver ? gpu_open(on->driver, test_pool(1), &err)
                                          : cpu_open(&on->kernels, test_pool(threads), &err),
                     .step = step_new(DEFAULT_STEP_ROWS, 2 * SEQUENCES * PAGES),
                     .row_bytes = sizeof(float) * checkpoint->config.vocabulary};
    assert_ok(trial->device, err);
    const ModelLimits limits = {LENGTH,        DEFAULT_STEP_ROWS,    SEQUENCES * PAGES, SEQUENCES * PAGES,
                                SEQUENCES + 1, .output_rows = LENGTH};
    trial->model = model_load(checkpoint, placement_on(trial->device), &limits, &err);
    assert_ok(trial->model, err);
    uint64_t seed = 4;
    for (int s = 0; s < SEQUENCES; s++) {
        Sequence *sequence = &trial->sequences[s];
        sequence->cursor = (Cursor){0, sequence->pages, NO_STATE, s, .window_pages = sequence->window_pages};
        for (int i = 0; i < LENGTH; i++)
            sequence->tokens[i] = random_below(&seed, checkpoint->config.vocabulary);
        for (int i = 0; i < PAGES; i++) {
            sequence->pages[i] = i * SEQUENCES + s;
            sequence->window_pages[i] = s * PAGES + i;
        }
        if (!checkpoint->config.window)
            sequence->cursor.window_pages = NULL;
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

// Adds up to `rows` more of a sequence to the step, as output rows if it is the watched one.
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
        trial->first_output = position;
}

static const float *run_step(Trial *trial) {
    Error err;
    model_submit(trial->model, trial->step, (TopKRequest){0});
    const float *logits = model_collect(trial->model, &err);
    assert_ok(logits, err);
    return logits;
}

static void check_step(Trial *trial, const char *expected) {
    if (memcmp(run_step(trial), expected + trial->first_output * trial->row_bytes,
               trial->step->output_count * trial->row_bytes) != 0)
        fail_msg("the %d rows from position %d differ", trial->step->output_count, trial->first_output);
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
        sequence->cursor =
            (Cursor){SHARED, sequence->pages, SNAPSHOT, 0, .window_pages = sequence->cursor.window_pages};
        add_rows(trial, 0, rows);
        check_step(trial, expected);
    }
}

static void check_decoder(const Checkpoint *checkpoint, const TestDevice *device) {
    static const struct {
        void (*feed)(Trial *trial, const char *expected);
        int threads;
    } WAYS[] = {{feed_in_odd_chunks, 2}, {feed_token_by_token, 2}, {feed_beside_others, 5}, {feed_from_a_snapshot, 3}};
    Trial whole, trial;
    trial_open(&whole, checkpoint, device, 1);
    add_rows(&whole, 0, LENGTH);
    const char *expected = (const char *)run_step(&whole);
    assert_true(memcmp(expected, expected + whole.row_bytes, whole.row_bytes) != 0);
    for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
        trial_open(&trial, checkpoint, device, WAYS[i].threads);
        WAYS[i].feed(&trial, expected);
        trial_close(&trial);
    }
    trial_close(&whole);
}

// The hidden states of the watched input, with others of these lengths before and after it. Release them with free().
static float *encode_between(const Checkpoint *checkpoint, const TestDevice *device, int threads, int before,
                             int after) {
    Trial trial;
    Error err;
    float *hidden = calloc(LENGTH, sizeof *hidden * checkpoint->config.width);
    trial_open(&trial, checkpoint, device, threads);
    add_rows(&trial, 1, before);
    step_add_span(trial.step, &trial.sequences[0].cursor, trial.sequences[0].tokens, LENGTH);
    add_rows(&trial, 2, after);
    model_submit(trial.model, trial.step, (TopKRequest){.hidden = true});
    assert_ok(model_collect(trial.model, &err) && model_read_hidden(trial.model, before, LENGTH, hidden, &err), err);
    trial_close(&trial);
    return hidden;
}

// An encoder's input is never cut, so only its neighbours and the threads can vary.
static void check_encoder(const Checkpoint *checkpoint, const TestDevice *device) {
    static const int NEIGHBOURS[][2] = {{1, 0}, {37, 150}, {0, 5}};
    const size_t row_bytes = sizeof(float) * checkpoint->config.width;
    float *alone = encode_between(checkpoint, device, 1, 0, 0);
    assert_memory_not_equal(alone, alone + checkpoint->config.width, row_bytes);
    for (size_t i = 0; i < COUNT_OF(NEIGHBOURS); i++) {
        float *beside = encode_between(checkpoint, device, 2 + (int)i, NEIGHBOURS[i][0], NEIGHBOURS[i][1]);
        assert_memory_equal(beside, alone, LENGTH * row_bytes);
        free(beside);
    }
    free(alone);
}

typedef struct {
    const char *name, *path;
    KvType type;
    bool on_standin; // which is slow, so it leaves out the models that have no op of their own
    bool is_slow;    // it takes minutes under a sanitizer
} Case;

#define F16(path, ...) {path, TEST_DATA "/" path, KV_F16, __VA_ARGS__}
#define Q8_0(path, ...) {path " with q8_0", TEST_DATA "/" path, KV_Q8_0, __VA_ARGS__}

static Case CASES[] = {
    F16("tiny/llama/model", .on_standin = false),
    F16("tiny/qwen2/model.gguf", .on_standin = false),
    F16("tiny/qwen3/model", .on_standin = true),
    F16("tiny/qwen35/model", .on_standin = true),
    F16("tiny/smollm3/model.gguf", .on_standin = true),
    F16("tiny/gemma3/model", .on_standin = true),
    F16("tiny/mistral/model", .on_standin = false),
    F16("tiny/ministral3/model", .on_standin = true),
    F16("encoders/bert/model.gguf", .on_standin = true),
    F16("encoders/xlm-roberta/model", .on_standin = false),
    Q8_0("tiny/qwen2/model.gguf", .on_standin = true),
    Q8_0("tiny/qwen35/model", .on_standin = false),
    Q8_0("tiny/qwen3moe/model", .on_standin = false),
    Q8_0("tiny/mistral/model", .on_standin = true),
    F16("tiny/qwen35moe/model.gguf", .on_standin = true, .is_slow = true),
    F16("mini-qwen35/mini-qwen35-Q8_0.gguf", .is_slow = true),
};

static Checkpoint *open_case(const Case *which) {
    Error err;
    const ConfigOverrides overrides = {.key_type = which->type, .value_type = which->type};
    Checkpoint *checkpoint = checkpoint_open_with(which->path, &overrides, &err);
    assert_ok(checkpoint, err);
    return checkpoint;
}

static void check_case(void **state) {
    const Case *which = *state;
#ifdef COMPACT_KERNELS
    if (which->is_slow)
        skip();
#endif
    Checkpoint *checkpoint = open_case(which);
    TestDevice device = {0};
    for (int index = 0; test_device(index, &device); index++)
        if (!device.emulated && (!device.driver || which->on_standin || tests_real_gpu()))
            (checkpoint->config.bidirectional ? check_encoder : check_decoder)(checkpoint, &device);
    checkpoint_close(checkpoint);
}

static void every_family_has_a_case(UNUSED void **state) {
    for (const Family *const *family = FAMILIES; *family; family++) {
        bool found = (*family)->drafter; // whose rows never reach a reply
        for (size_t i = 0; !found && i < COUNT_OF(CASES); i++) {
            Checkpoint *checkpoint = open_case(&CASES[i]);
            found = checkpoint->family == *family;
            checkpoint_close(checkpoint);
        }
        if (!found)
            fail_msg("no case has the model_type %s", (*family)->model_types[0]);
    }
}

// An argument is a pattern for the names of the tests to run, such as 'tiny/qwen35*'.
int main(int argc, char **argv) {
    struct CMUnitTest tests[1 + COUNT_OF(CASES)] = {cmocka_unit_test(every_family_has_a_case)};
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        tests[1 + i] = (struct CMUnitTest){CASES[i].name, check_case, .initial_state = &CASES[i]};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
