// Several models on one runtime: they take turns, share one budget, and give their memory back.
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/system_files.h"
#include "check.h"
#include "runtime/instance.h"
#include "support/standin.h"

#define MIB(count) ((uint64_t)(count) << 20)

enum { CONTEXT = 512, PROMPT = 40, REPLY = 200 };

// A job that draws with noise, so that any change in the logits shows. Its hook asserts nothing, since cmocka may fail
// on the main thread only.
typedef struct {
    Job job; // first, so that the hook can cast
    int32_t prompt[PROMPT], reply[REPLY];
    int length;
    int times[REPLY]; // of each token, among those of all streams
    sem_t *gate;      // if not NULL, the first token waits for it
    sem_t started, ended;
    FinishReason reason;
} Stream;

static atomic_int tokens_drawn;

static Verdict take(Job *job, const Draw *draw) {
    Stream *stream = (Stream *)job;
    if (!stream->length)
        sem_post(&stream->started);
    if (!stream->length && stream->gate)
        sem_wait(stream->gate);
    stream->times[stream->length] = tokens_drawn++;
    stream->reply[stream->length++] = draw->chosen.token;
    return VERDICT_GO_ON;
}

static void finish(Job *job, const JobResult *result) {
    Stream *stream = (Stream *)job;
    stream->reason = result->reason;
    sem_post(&stream->ended);
}

static void start(Stream *stream, const Instance *instance, int tokens, sem_t *gate) {
    static const JobHook HOOK = {.take = take, .finish = finish};
    *stream =
        (Stream){.job = {stream->prompt, PROMPT, .token_limit = instance_info(instance)->vocabulary,
                         .options = {{.temperature = 1, .top_p = 1, .seed = 5}, .max_tokens = tokens}, .hook = &HOOK},
                 .gate = gate};
    for (int i = 0; i < PROMPT; i++)
        stream->prompt[i] = 7 * i % 50;
    sem_init(&stream->started, 0, 0);
    sem_init(&stream->ended, 0, 0);
    engine_submit(instance_model(instance)->engine, &stream->job);
}

static void await(Stream *stream) {
    sem_wait(&stream->ended);
    assert_int_equal(stream->reason, FINISH_LENGTH);
}

static void await_as(Stream *stream, const Stream *solo) {
    await(stream);
    assert_memory_equal(stream->reply, solo->reply, sizeof solo->reply);
}

static Runtime *open_runtime(const EngineOptions *options) {
    Error err;
    Runtime *runtime = runtime_open(options, &err);
    assert_ok(runtime, err);
    return runtime;
}

static Instance *open_on(Runtime *runtime, const char *path, const EngineOptions *options) {
    Error err;
    Instance *instance = instance_open(runtime, path, &(ConfigOverrides){0}, options, &err);
    assert_ok(instance, err);
    return instance;
}

static const char *const MODELS[] = {TINY("qwen35/model.gguf"), TINY("llama/model.gguf")};

static void stream_together(const EngineOptions *options, int tokens) {
    Stream solo[2], streams[2];
    Instance *instances[2];
    for (int i = 0; i < 2; i++) {
        Runtime *own = open_runtime(options);
        instances[i] = open_on(own, MODELS[i], options);
        runtime_release(own);
        start(&solo[i], instances[i], tokens, NULL);
        await(&solo[i]);
        instance_close(instances[i]);
    }
    Runtime *runtime = open_runtime(options);
    for (int i = 0; i < 2; i++)
        instances[i] = open_on(runtime, MODELS[i], options);

    // The first holds its turn, in its hook, and the second can run no step meanwhile. It runs before the first has
    // finished.
    sem_t gate;
    sem_init(&gate, 0, 0);
    start(&streams[0], instances[0], tokens, &gate);
    sem_wait(&streams[0].started);
    start(&streams[1], instances[1], tokens, NULL);
    usleep(200000);
    assert_int_equal(instance_stats(instances[1]).steps, 0);
    sem_post(&gate);
    for (int i = 0; i < 2; i++)
        await_as(&streams[i], &solo[i]);
    assert_true(streams[1].times[0] < streams[0].times[tokens - 1]);

    // One is closed in the middle of a reply, and opened again, while the other streams.
    start(&streams[0], instances[0], tokens, NULL);
    start(&streams[1], instances[1], tokens, NULL);
    sem_wait(&streams[1].started);
    instance_close(instances[1]);
    instances[1] = open_on(runtime, MODELS[1], options);
    runtime_release(runtime);
    start(&streams[1], instances[1], tokens, NULL);
    await_as(&streams[0], &solo[0]);
    instance_close(instances[0]);
    await_as(&streams[1], &solo[1]);
    instance_close(instances[1]);
}

static void two_models_stream_together_on_the_cpu(UNUSED void **state) {
    stream_together(&(EngineOptions){.context = CONTEXT, .parallel = 1, .threads = 2, .cpu_only = true}, REPLY);
}

static void two_models_stream_together_on_one_card(UNUSED void **state) {
#ifdef __SANITIZE_THREAD__
    skip(); // TSan cannot follow the stand-in's fibers
#endif
    EngineOptions options = {.context = CONTEXT, .parallel = 1, .threads = 1};
    Driver *driver;
    const char *name;
    if (!getenv("HERON_TEST_GPU")) {
        if (!standin_open(0, &driver, &name))
            skip();
        driver->close(driver);
        options.device = "ROCm0";
    }
    stream_together(&options, options.device ? 12 : REPLY);
}

static uint64_t planned(const Instance *instance) {
    return plan_total(&instance_info(instance)->engine.plan, MEMORY_HOST);
}

static void a_model_plans_within_what_the_others_leave(UNUSED void **state) {
    EngineOptions options = {.context = 80000, .parallel = 1, .threads = 1, .cpu_only = true, .memory_mib = 450};
    Runtime *runtime = open_runtime(&options);
    Instance *first = open_on(runtime, MINI, &options);
    assert_in_range(planned(first), MIB(226), MIB(330));
    Error err;
    assert_null(instance_open(runtime, MINI, &(ConfigOverrides){0}, &options, &err));
    assert_int_equal(err.code, ERROR_MEMORY);
    assert_non_null(strstr(err.message, "the memory that other models leave allows"));

    Instance *second = open_on(runtime, MINI, &(EngineOptions){.parallel = 1});
    assert_in_range(planned(first) + planned(second), MIB(440), MIB(450));
    instance_close(second);
    instance_close(first);
    instance_close(open_on(runtime, MINI, &options));
    runtime_release(runtime);
}

static uint64_t resident_bytes(void) {
    return system_file_number("/proc/self", "status", "RssAnon:", 0) << 10;
}

static void closing_a_model_returns_its_memory(UNUSED void **state) {
#if defined(COMPACT_KERNELS) || defined(UNDER_EMULATOR) // a sanitizer keeps what is freed, and qemu what it translates
    skip();
#endif
    const EngineOptions options = {.context = CONTEXT, .threads = 1, .cpu_only = true};
    Runtime *runtime = open_runtime(&options);
    Instance *staying = open_on(runtime, MODELS[0], &options);
    const uint64_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        Instance *instance = open_on(runtime, MINI, &options);
        Stream stream;
        start(&stream, instance, 2, NULL);
        await(&stream);
        assert_true(resident_bytes() > before + MIB(8));
        instance_close(instance);
        assert_in_range(resident_bytes(), 0, before + MIB(1));
    }
    instance_close(staying);
    runtime_release(runtime);
}

static void runtimes_are_shared_where_their_hardware_agrees(UNUSED void **state) {
    Error err;
    Runtime *first = runtime_share(&(EngineOptions){.context = 10, .threads = 1, .cpu_only = true}, &err);
    Runtime *alike = runtime_share(&(EngineOptions){.context = 20, .threads = 1, .cpu_only = true}, &err);
    Runtime *other = runtime_share(&(EngineOptions){.threads = 2, .cpu_only = true}, &err);
    assert_true(first && first == alike && other && other != first);
    runtime_release(first);
    instance_close(open_on(alike, MODELS[0], &(EngineOptions){.context = CONTEXT}));
    runtime_release(alike);
    runtime_release(other);
}

static Turns turns = TURNS_INITIALIZER;
static int short_turns;

static void *take_a_short_turn(UNUSED void *argument) {
    turns_take(&turns);
    short_turns++;
    turns_give(&turns);
    return NULL;
}

// As a load does between matrices.
static void long_work_passes_its_turn_to_those_who_wait(UNUSED void **state) {
    pthread_t thread;
    turns_take(&turns);
    assert_false(turns_contended(&turns));
    assert_int_equal(pthread_create(&thread, NULL, take_a_short_turn, NULL), 0);
    while (!turns_contended(&turns))
        usleep(1000);
    usleep(110000);
    assert_int_equal(short_turns, 0);
    turns_pass(&turns);
    assert_int_equal(short_turns, 1);
    turns_give(&turns);
    pthread_join(thread, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(closing_a_model_returns_its_memory),
        cmocka_unit_test(two_models_stream_together_on_the_cpu),
        cmocka_unit_test(two_models_stream_together_on_one_card),
        cmocka_unit_test(a_model_plans_within_what_the_others_leave),
        cmocka_unit_test(runtimes_are_shared_where_their_hardware_agrees),
        cmocka_unit_test(long_work_passes_its_turn_to_those_who_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
