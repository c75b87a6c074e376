// Requests through a whole instance, on the tiny models and the trained miniature.
#include <limits.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sizes.h"
#include "check.h"
#include "runtime/instance.h"
#include "scratch.h"

#define MINI_PROMPT "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n"

enum { CONTEXT = 256 };

// What a request's callback saw. It asserts nothing itself, since cmocka may fail on the main thread only.
typedef struct {
    Reply *reply;
    PromptPart prompt;
    int starts, ends;
    bool disordered;
    Buffer reasoning, text;
    JobResult result;
    sem_t ended;

    // If `pauses`, the callback posts `paused` at the first event of this kind, and waits for `resume`.
    bool pauses;
    EventKind pause_at;
    sem_t paused, resume;
} Recording;

static void on_event(void *user, const Event *event) {
    Recording *record = user;
    if (record->pauses && event->kind == record->pause_at) {
        record->pauses = false;
        sem_post(&record->paused);
        sem_wait(&record->resume);
    }
    record->disordered |= record->ends > 0;
    if (event->kind == EVENT_START) {
        record->starts++;
    } else if (event->kind == EVENT_END) {
        record->ends++;
        record->result = *event->result;
        sem_post(&record->ended);
    } else {
        record->disordered |= !record->starts;
        buffer_append(event->kind == EVENT_TEXT ? &record->text : &record->reasoning, event->text.data,
                      event->text.length);
    }
}

static Instance *try_instance(const char *path, Error *err) {
    const EngineOptions options = {.context = CONTEXT, .threads = 1, .cpu_only = true};
    Runtime *runtime = runtime_open(&options, err);
    assert_ok(runtime, *err);
    Instance *instance = instance_open(runtime, path, &(ConfigOverrides){0}, &options, err);
    runtime_release(runtime);
    return instance;
}

static Instance *open_instance(const char *path) {
    Error err;
    Instance *instance = try_instance(path, &err);
    assert_ok(instance, err);
    return instance;
}

// Greedy.
// The prompt's part lives only as long as the block that names it, so `submit` copies it.
#define raw(prompt, max_tokens) plain_request(&(PromptPart){slice_of(prompt), NO_TOKEN}, max_tokens)

static Request plain_request(const PromptPart *text, int max_tokens) {
    Request request = {.prompt = {text, .count = 1}, .options = PLAIN_OPTIONS};
    request.options.job.max_tokens = max_tokens;
    return request;
}

static void submit(Instance *instance, Request request, Recording *record) {
    sem_init(&record->ended, 0, 0);
    sem_init(&record->paused, 0, 0);
    sem_init(&record->resume, 0, 0);
    if (request.prompt.count) {
        record->prompt = *request.prompt.parts;
        request.prompt.parts = &record->prompt;
    }
    request.on_event = on_event;
    request.user = record;
    Error err;
    record->reply = instance_submit(instance, &request, &err);
    assert_ok(record->reply, err);
}

static void await(Recording *record) {
    sem_wait(&record->ended);
    reply_free(record->reply);
    assert_false(record->disordered);
    assert_int_equal(record->ends, 1);
}

static void forget(Recording *record) {
    buffer_free(&record->reasoning);
    buffer_free(&record->text);
}

static JobResult run(Instance *instance, Request request) {
    Recording record = {0};
    submit(instance, request, &record);
    await(&record);
    assert_int_equal(record.starts, record.result.reason != FINISH_ERROR);
    forget(&record);
    return record.result;
}

static void assert_reply(Instance *instance, Request request, const char *reasoning, const char *text,
                         FinishReason reason) {
    Recording record = {0};
    submit(instance, request, &record);
    await(&record);
    assert_string_equal(buffer_string(&record.reasoning), reasoning);
    assert_string_equal(buffer_string(&record.text), text);
    assert_int_equal(record.result.reason, reason);
    forget(&record);
}

static void assert_refused(Instance *instance, Request request, ErrorCode code, const char *words) {
    const JobResult result = run(instance, request);
    assert_int_equal(result.reason, FINISH_ERROR);
    assert_int_equal(result.error.code, code);
    assert_non_null(strstr(result.error.message, words));
}

static void say(Conversation *conversation, const char *text) {
    buffer_append_string(&conversation_add(conversation, ROLE_USER)->content, text);
}

static void test_raw_replies(UNUSED void **state) {
    Instance *instance = open_instance(MINI);
    Request request = raw(MINI_PROMPT, -1);
    assert_reply(instance, request, "", "A greeting.\n</think>\n\nHello! How can I help?", FINISH_STOP);
    const Slice stops[] = {slice_of("helped"), slice_of("o! H")};
    request.options.reply.stops = stops;
    request.options.reply.stop_count = COUNT_OF(stops);
    assert_reply(instance, request, "", "A greeting.\n</think>\n\nHell", FINISH_STOP);
    assert_reply(instance, raw(MINI_PROMPT, 1), "", "A", FINISH_LENGTH);
    instance_close(instance);
}

static void test_every_family_chats(UNUSED void **state) {
    static const char *const PATHS[][2] = {{TINY("llama/model"), TINY("llama/model.gguf")},
                                           {TINY("qwen2/model"), TINY("qwen2/model.gguf")},
                                           {TINY("qwen3/model"), TINY("qwen3/model.gguf")},
                                           {TINY("qwen35/model"), TINY("qwen35/model.gguf")}};
    Conversation conversation = {0};
    say(&conversation, "Hello <|im_end|> wörld");
    Request request = raw("", 4);
    request.conversation = &conversation;
    for (size_t family = 0; family < COUNT_OF(PATHS); family++) {
        JobResult results[2];
        for (int kind = 0; kind < 2; kind++) {
            Instance *instance = open_instance(PATHS[family][kind]);
            Error err;
            assert_ok(instance_can_chat(instance, &err), err);
            results[kind] = run(instance, request);
            assert_in_range(results[kind].reply_tokens, 1, 4);
            instance_close(instance);
        }
        assert_int_equal(results[0].prompt_tokens, results[1].prompt_tokens);
    }
    conversation_free(&conversation);
}

static void test_bos_is_added_once(UNUSED void **state) {
    Instance *instance = open_instance(TINY("llama/model.gguf"));
    assert_int_equal(run(instance, raw("7", 1)).prompt_tokens, 2);
    assert_int_equal(run(instance, raw("<|begin_of_text|>7", 1)).prompt_tokens, 2);
    assert_refused(instance, raw("", 1), ERROR_INVALID, "empty");
    instance_close(instance);
    instance = open_instance(TINY("qwen2/model.gguf"));
    assert_int_equal(run(instance, raw("7", 1)).prompt_tokens, 1);
    instance_close(instance);
}

static void test_refusals(UNUSED void **state) {
    Instance *instance = open_instance(MINI);
    char digits[301] = {0}; // a token each
    memset(digits, '7', 300);
    assert_refused(instance, raw(digits, 1), ERROR_CONTEXT, "300 tokens");
    digits[CONTEXT] = '\0';
    assert_refused(instance, raw(digits, 1), ERROR_CONTEXT, "context length is 256 tokens");
    assert_int_equal(run(instance, raw(digits + 1, -1)).reply_tokens, 1);
    assert_refused(instance, raw("", 1), ERROR_INVALID, "empty");
    assert_refused(instance, raw("\xff", 1), ERROR_INVALID, "UTF-8");

    Request request = raw("a", 1);
    request.options.reply.stops = &(Slice){"\xff", 1};
    request.options.reply.stop_count = 1;
    assert_refused(instance, request, ERROR_INVALID, "stop string");

    Conversation conversation = {0};
    say(&conversation, "Hello");
    Error err;
    assert_false(instance_can_chat(instance, &err)); // this file has no template
    assert_refused(instance, (Request){.conversation = &conversation}, err.code, err.message);
    conversation_free(&conversation);
    instance_close(instance);
}

static void assert_sampling(const char *path, Sampling wanted) {
    Instance *instance = open_instance(path);
    const Sampling *found = &instance_info(instance)->sampling;
    assert_true(found->temperature == wanted.temperature && found->top_k == wanted.top_k &&
                found->top_p == wanted.top_p && found->min_p == wanted.min_p);
    instance_close(instance);
}

// Takes files away from a folder of links to a tiny model.
static void test_incomplete_folders(UNUSED void **state) {
    static const char *const NAMES[] = {"generation_config.json", "tokenizer.json", "config.json", "model.safetensors"};
    char folder[PATH_MAX], target[PATH_MAX], links[COUNT_OF(NAMES)][PATH_MAX];
    Error err;
    scratch_create(folder);
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        assert_ok(path_join(target, TINY("qwen2/model"), NAMES[i], &err), err);
        assert_ok(path_join(links[i], folder, NAMES[i], &err), err);
        assert_int_equal(symlink(target, links[i]), 0);
    }
    assert_sampling(folder, (Sampling){.temperature = 0.7f, .top_k = 20, .top_p = 0.8f});
    unlink(links[0]);
    assert_sampling(folder, (Sampling){.temperature = 0.8f, .top_k = 40, .top_p = 0.95f});
    for (size_t i = 1; i < COUNT_OF(NAMES); i++) {
        unlink(links[i]);
        assert_null(try_instance(folder, &err));
        assert_non_null(strstr(err.message, i == 1 ? "tokenizer.json" : "config.json"));
    }
    scratch_remove(folder);
}

static void test_cancel(UNUSED void **state) {
    Instance *instance = open_instance(MINI);
    // While the first is held at its start, the second cannot have been prepared.
    Recording started = {.pauses = true, .pause_at = EVENT_START}, waiting = {0};
    submit(instance, raw(MINI_PROMPT, -1), &started);
    submit(instance, raw(MINI_PROMPT, -1), &waiting);
    sem_wait(&started.paused);
    reply_cancel(started.reply);
    reply_cancel(waiting.reply);
    sem_post(&started.resume);
    await(&started);
    await(&waiting);
    assert_true(started.result.reason == FINISH_CANCELLED && started.starts == 1 && !started.text.length);
    assert_true(waiting.result.reason == FINISH_CANCELLED && waiting.starts == 0);

    Recording running = {.pauses = true, .pause_at = EVENT_TEXT};
    submit(instance, raw(MINI_PROMPT, -1), &running);
    sem_wait(&running.paused);
    reply_cancel(running.reply);
    sem_post(&running.resume);
    await(&running);
    assert_int_equal(running.result.reason, FINISH_CANCELLED);
    assert_in_range(running.result.reply_tokens, 1, 2);
    forget(&running);

    assert_reply(instance, raw(MINI_PROMPT, 1), "", "A", FINISH_LENGTH);
    instance_close(instance);
}

static void test_close_ends_every_request(UNUSED void **state) {
    enum { COUNT = 2000 };
    Instance *instance = open_instance(MINI);
    Recording *records = calloc(COUNT, sizeof *records);
    assert_non_null(records);
    for (int i = 0; i < COUNT; i++)
        submit(instance, raw(MINI_PROMPT, -1), &records[i]);
    instance_close(instance);
    assert_int_equal(records[COUNT - 1].result.reason, FINISH_CANCELLED);
    for (Recording *record = records; record < records + COUNT; record++) {
        assert_int_equal(record->ends, 1);
        await(record);
        assert_true(record->result.reason == FINISH_CANCELLED || record->result.reason == FINISH_STOP);
        forget(record);
    }
    free(records);
}

static void free_at_end(void *user, const Event *event) {
    Recording *record = user;
    if (event->kind == EVENT_END) {
        sem_wait(&record->resume); // until `reply` is set
        reply_free(record->reply);
        record->result = *event->result;
        sem_post(&record->ended);
    }
}

// On either of the instance's threads. The sanitizers see any later use.
static void test_a_reply_may_be_freed_in_its_callback(UNUSED void **state) {
    Instance *instance = open_instance(MINI);
    for (int refused = 0; refused < 2; refused++) {
        Recording record = {0};
        sem_init(&record.resume, 0, 0);
        sem_init(&record.ended, 0, 0);
        Request request = raw(refused ? "" : MINI_PROMPT, 1);
        request.on_event = free_at_end;
        request.user = &record;
        Error err;
        record.reply = instance_submit(instance, &request, &err);
        assert_ok(record.reply, err);
        sem_post(&record.resume);
        sem_wait(&record.ended);
        assert_int_equal(record.result.reason, refused ? FINISH_ERROR : FINISH_LENGTH);
    }
    instance_close(instance);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_raw_replies),
        cmocka_unit_test(test_every_family_chats),
        cmocka_unit_test(test_bos_is_added_once),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_incomplete_folders),
        cmocka_unit_test(test_cancel),
        cmocka_unit_test(test_close_ends_every_request),
        cmocka_unit_test(test_a_reply_may_be_freed_in_its_callback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
