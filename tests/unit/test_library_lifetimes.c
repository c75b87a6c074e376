// The public interface under threads, cancelling and closing. ASan and TSan run this too.
#include <dirent.h>
#include <pthread.h>
#include <sched.h>

#include "library.h"

enum { CROWD = 64, CONTEXT = 256 };

// Thousands of tokens for four slots, so that the last still waits when the caller acts.
static void start_crowd(heron_model *model, heron_stream *streams[CROWD]) {
    heron_request requests[CROWD];
    for (int i = 0; i < CROWD; i++) {
        requests[i] = raw("abc", 0);
        requests[i].temperature = 50;
        requests[i].seed = 1 + i;
    }
    assert_done(heron_generate_batch(model, requests, CROWD, streams, &error));
}

static void test_cancelling(UNUSED void **state) {
    heron_model *model = load(MINI, CONTEXT);
    heron_stream *streams[CROWD];
    heron_piece piece = {.size = sizeof piece};
    heron_summary summary = {.size = sizeof summary};
    start_crowd(model, streams);
    assert_done(heron_next(streams[0], &piece, &error));
    for (int i = CROWD - 1; i >= 0; i--)
        heron_cancel(streams[i]);
    assert_done(heron_get_summary(streams[CROWD - 1], &summary, &error));
    assert_int_equal(summary.finish, HERON_FINISH_CANCELLED);
    for (int i = 0; i < CROWD; i++) {
        for (int again = 0; again < 2; again++)
            assert_fails(heron_next(streams[i], &piece, &error), HERON_ERROR_CANCELLED, "cancelled");
        heron_stream_free(streams[i]);
    }

    const heron_request request = raw(MINI_PROMPT("Hello"), 1);
    assert_done(heron_generate(model, &request, streams, &error));
    assert_done(heron_next(streams[0], &piece, &error));
    assert_int_equal(heron_next(streams[0], &piece, &error), HERON_END);
    heron_cancel(streams[0]);
    assert_int_equal(drain(streams[0]).status, HERON_END);
    heron_close(model);
}

typedef struct {
    pthread_t thread;
    heron_stream *stream;
    Transcript reply;
} Reader;

static void *read_all(void *argument) {
    Reader *reader = argument;
    reader->reply = drain(reader->stream);
    return NULL;
}

static void test_closing_under_readers(UNUSED void **state) {
    heron_model *model = load(MINI, CONTEXT);
    heron_stream *streams[CROWD];
    static Reader readers[CROWD];
    start_crowd(model, streams);
    for (int i = 0; i < CROWD; i++) {
        readers[i].stream = streams[i];
        if (i % 2)
            assert_int_equal(pthread_create(&readers[i].thread, NULL, read_all, &readers[i]), 0);
    }
    heron_close(model);
    for (int i = 0; i < CROWD; i++) {
        if (i % 2)
            pthread_join(readers[i].thread, NULL);
        else
            read_all(&readers[i]);
        assert_int_equal(readers[i].reply.count, readers[i].reply.summary.reply_tokens);
    }
    const Transcript *last = &readers[CROWD - 1].reply;
    assert_fails((error = last->error, last->status), HERON_ERROR_CANCELLED, "the model was closed");
}

static int count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    int count = 0;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    assert_true(count > 2);
    return count;
}

static void use_once(int round) {
    heron_model *model = load(round % 2 ? TINY("qwen35/model") : TINY("llama/model.gguf"), CONTEXT);
    heron_stream *streams[CROWD];
    assert_int_equal(run(model, raw("abc", 4)).status, HERON_END);
    start_crowd(model, streams);
    for (int i = 0; i < CROWD; i += 2)
        heron_cancel(streams[i]);
    for (int i = 0; i < CROWD; i++) {
        if (i == 2 * round)
            heron_close(model);
        heron_stream_free(streams[i]);
    }
}

// LeakSanitizer sees to the memory.
static void test_nothing_is_left_behind(UNUSED void **state) {
    const int threads = count_entries("/proc/self/task"), descriptors = count_entries("/proc/self/fd");
    for (int round = 0; round < 24; round++)
        use_once(round);
    for (int tries = 0; tries < 100000 && count_entries("/proc/self/task") > threads; tries++)
        sched_yield(); // a thread is listed for a moment after it is joined
    assert_true(count_entries("/proc/self/task") <= threads);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

enum { MODELS = 3, TURNS = 6 };
static const char *const PATHS[MODELS] = {TINY("qwen35/model.gguf"), TINY("llama/model"), MINI};

static heron_request turn_request(int turn) {
    heron_request request = raw(&"the quick brown fox jumps over the lazy dog"[turn], 12);
    request.temperature = 1;
    request.seed = 1 + turn;
    return request;
}

typedef struct {
    pthread_t thread;
    int index, mismatches;
    heron_model **shared;
    Transcript (*expected)[TURNS];
} Worker;

// Uses every shared model, and loads one of its own meanwhile.
static void *work(void *argument) {
    Worker *worker = argument;
    const heron_load_options options = {.size = sizeof options, .backend = "cpu", .context_length = CONTEXT};
    heron_model *own;
    heron_load(PATHS[worker->index % MODELS], &options, &own, NULL);
    for (int turn = 0; turn < TURNS; turn++) {
        const int which = (worker->index + turn) % MODELS;
        const Transcript reply = run(turn % MODELS ? worker->shared[which] : own, turn_request(turn));
        worker->mismatches += !same_tokens(&reply, &worker->expected[which][turn]);
    }
    heron_close(own);
    return NULL;
}

static void test_threads_and_models(UNUSED void **state) {
    static Transcript expected[MODELS][TURNS];
    heron_model *models[MODELS];
    for (int i = 0; i < MODELS; i++) {
        models[i] = load(PATHS[i], CONTEXT);
        for (int turn = 0; turn < TURNS; turn++)
            expected[i][turn] = run(models[i], turn_request(turn));
    }
    Worker workers[2 * MODELS];
    for (int i = 0; i < 2 * MODELS; i++) {
        workers[i] = (Worker){.index = i, .shared = models, .expected = expected};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < 2 * MODELS; i++) {
        pthread_join(workers[i].thread, NULL);
        assert_int_equal(workers[i].mismatches, 0);
    }
    for (int i = 0; i < MODELS; i++)
        heron_close(models[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cancelling),
        cmocka_unit_test(test_closing_under_readers),
        cmocka_unit_test(test_nothing_is_left_behind),
        cmocka_unit_test(test_threads_and_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
