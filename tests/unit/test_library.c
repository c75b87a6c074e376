// The public interface: what each function gives, and what it refuses.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library.h"

static void test_version_and_backends(UNUSED void **state) {
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", HERON_VERSION_MAJOR, HERON_VERSION_MINOR, HERON_VERSION_PATCH);
    assert_string_equal(heron_version(), version);
    assert_string_equal(heron_backend_name(0), "rocm");
    assert_string_equal(heron_backend_name(1), "cuda");
    assert_string_equal(heron_backend_name(2), "cpu");
    assert_null(heron_backend_name(3));
    assert_done(heron_backend_check("CPU", &error));
    assert_fails(heron_backend_check("metal", &error), HERON_ERROR_INVALID, "no backend named 'metal'");
    heron_memory memory = {.size = sizeof memory};
    assert_done(heron_backend_memory("cpu", &memory, &error));
    assert_in_range(memory.free_bytes, 1, memory.total_bytes);
}

static void test_info(UNUSED void **state) {
    heron_model_info info = {.size = sizeof info};
    assert_done(heron_inspect(TINY("qwen35/model"), &info, &error));
    assert_string_equal(info.architecture, "qwen35");
    assert_true(info.layers == 3 && info.hidden_size == 64 && info.vocab_size == 320 && info.trained_context == 512);
    assert_true(info.quant_bits == 32 && info.quant_group == 0 && info.bits_per_weight == 32);
    assert_true(info.context_length == 0 && !info.device[0]);

    struct stat file;
    assert_int_equal(stat(MINI, &file), 0);
    assert_done(heron_inspect(MINI, &info, &error));
    assert_string_equal(info.quantization, "Q8_0");
    assert_true(info.quant_bits == 8 && info.quant_group == 32 && info.file_bytes == (uint64_t)file.st_size);
    assert_true(info.bits_per_weight > 8.5 && info.bits_per_weight < 8.7); // 34 bytes for 32, and a few floats

    heron_model *model = load(TINY("llama/model.gguf"), 0);
    assert_done(heron_get_info(model, &info, &error));
    assert_true(info.context_length == 512 && info.parallel_slots == 4 && info.threads == 2);
    assert_true(info.gpu_layers == 0 && info.gpu_bytes == 0 && info.host_bytes > info.file_bytes);
    heron_close(model);
}

static void test_nominal_bits_follow_the_file_type(UNUSED void **state) {
    static const struct {
        uint32_t file_type;
        const char *name;
        int bits, group;
    } CASES[] = {{10, "Q2_K", 2, 16},    {13, "Q3_K_L", 3, 32}, {31, "IQ1_M", 1, 32},     {29, "IQ2_M", 2, 32},
                 {23, "IQ3_XXS", 3, 32}, {30, "IQ4_XS", 4, 32}, {38, "MXFP4_MOE", 4, 32}, {1024, "F32", 32, 0}};
    static const char KEY[] = "general.file_type";
    static char bytes[1 << 20];
    FILE *original = fopen(TINY("llama/model.gguf"), "rb");
    const size_t size = original ? fread(bytes, 1, sizeof bytes, original) : 0;
    assert_true(original && fclose(original) == 0);
    const char *key = memmem(bytes, size, KEY, strlen(KEY));
    assert_non_null(key);
    char path[] = "/tmp/heron-type-XXXXXX.gguf";
    const int copy = mkstemps(path, strlen(".gguf"));
    assert_int_equal(pwrite(copy, bytes, size, 0), size);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        heron_model_info info = {.size = sizeof info};
        assert_int_equal(pwrite(copy, &CASES[i].file_type, 4, key - bytes + strlen(KEY) + 4), 4); // after its type
        assert_done(heron_inspect(path, &info, &error));
        assert_string_equal(info.quantization, CASES[i].name);
        assert_true(info.quant_bits == CASES[i].bits && info.quant_group == CASES[i].group);
    }
    close(copy);
    unlink(path);
}

static void test_finding_models(UNUSED void **state) {
    char **paths;
    assert_done(heron_find_models(TINY("llama/"), &paths, &error));
    assert_string_equal(paths[0], TINY("llama/fused.gguf"));
    assert_string_equal(paths[1], TINY("llama/model"));
    assert_string_equal(paths[2], TINY("llama/model.gguf"));
    assert_null(paths[3]);
    heron_free(paths);
    assert_done(heron_find_models(TINY("llama/model"), &paths, &error));
    assert_string_equal(paths[0], TINY("llama/model"));
    assert_null(paths[1]);
    heron_free(paths);
    assert_done(heron_find_models(TEST_DATA, &paths, &error));
    for (char **path = paths; *path; path++)
        assert_null(strstr(*path, "tiny"));
    heron_free(paths);
    assert_fails(heron_find_models(TINY("none"), &paths, &error), HERON_ERROR_IO, "none: No such file");
    assert_null(paths);
}

static void test_refused_loads(UNUSED void **state) {
    heron_model *model = (heron_model *)&error;
    heron_load_options options = {.size = sizeof options, .backend = "cpu"};
    assert_fails(heron_load(TINY("none.gguf"), &options, &model, &error), HERON_ERROR_IO, "none.gguf");
    assert_null(model);
    assert_fails(heron_load(TINY("llama/logits.npz"), &options, &model, &error), HERON_ERROR_BAD_FILE, "GGUF");
    assert_fails(heron_load(NULL, &options, &model, &error), HERON_ERROR_INVALID, "path is NULL");
    assert_int_equal(heron_load(MINI, &options, NULL, NULL), HERON_ERROR_INVALID);
    options.context_length = -1;
    assert_fails(heron_load(MINI, &options, &model, &error), HERON_ERROR_INVALID, "context_length is -1");
    options.context_length = 0;
    options.parallel_slots = 65;
    assert_fails(heron_load(MINI, &options, &model, &error), HERON_ERROR_LIMIT, "from 0 to 64");
}

static void assert_refused(heron_model *model, heron_request request, heron_status status, const char *words) {
    const Transcript reply = run(model, request);
    assert_fails((error = reply.error, reply.status), status, words);
}

#define WITH(...) ((heron_request){.size = sizeof(heron_request), __VA_ARGS__})

static void test_refused_requests(UNUSED void **state) {
    heron_model *model = load(TINY("llama/model.gguf"), 8);
    const heron_message good = {sizeof good, "user", .content = "a"},
                        odd[] = {good, {sizeof good, "robot", .content = "a"}};
    const int32_t beyond = 320;
    const char *const broken = "\xff";
    assert_refused(model, WITH(), HERON_ERROR_INVALID, "neither");
    assert_refused(model, WITH(.prompt = "a", .messages = &good, .message_count = 1), HERON_ERROR_INVALID, "both");
    assert_refused(model, WITH(.message_count = 1), HERON_ERROR_INVALID, "heron_message is NULL");
    assert_refused(model, WITH(.messages = odd, .message_count = 2), HERON_ERROR_INVALID, "message 1: the role is");
    assert_refused(model, WITH(.prompt = ""), HERON_ERROR_INVALID, "empty");
    assert_refused(model, WITH(.prompt = "ab\xc3"), HERON_ERROR_INVALID, "UTF-8 at byte 2");
    assert_refused(model, WITH(.prompt = "q z q z q z q z q z"), HERON_ERROR_CONTEXT, "context length is 8 tokens");
    assert_refused(model, WITH(.prompt = "a", .temperature = NAN), HERON_ERROR_INVALID, "temperature");
    assert_refused(model, WITH(.prompt = "a", .top_p = 2), HERON_ERROR_INVALID, "top_p is 2");
    assert_refused(model, WITH(.prompt = "a", .thinking = 3), HERON_ERROR_INVALID, "thinking is 3");
    assert_refused(model, WITH(.prompt = "a", .wants_logits = 1), HERON_ERROR_UNSUPPORTED, "heron_classify");
    assert_refused(model, WITH(.prompt = "a", .stop_token_count = 1), HERON_ERROR_INVALID, "stop_tokens is NULL");
    assert_refused(model, WITH(.prompt = "a", .stop_tokens = &beyond, .stop_token_count = 1), HERON_ERROR_INVALID,
                   "stop token 320");
    assert_refused(model, WITH(.prompt = "a", .stop_strings = &broken, .stop_string_count = 1), HERON_ERROR_INVALID,
                   "a stop string");
    assert_refused(model, WITH(.prompt = "a", .stop_strings = &broken, .stop_string_count = 65), HERON_ERROR_LIMIT,
                   "limit of 64");

    const heron_request batch[] = {raw("a", 1), raw("\xff", 1), raw("c", 1)};
    heron_stream *streams[COUNT_OF(batch)];
    memset(streams, 1, sizeof streams);
    assert_fails(heron_generate_batch(model, batch, 3, streams, &error), HERON_ERROR_INVALID, "request 1: the prompt");
    assert_true(!streams[0] && !streams[1] && !streams[2]);
    assert_done(heron_generate_batch(model, NULL, 0, NULL, &error));
    assert_int_equal(run(model, raw("a", 1)).status, HERON_END);
    heron_close(model);
}

static void test_refused_parameters_schemas_and_tools(UNUSED void **state) {
    heron_model *model = load(TINY("llama/model.gguf"), 512);
    assert_refused(model, WITH(.prompt = "a", .presence_penalty = 3), HERON_ERROR_INVALID,
                   "presence_penalty is 3, but must be a number from -2 to 2");
    assert_refused(model, WITH(.prompt = "a", .parameters = "{\"top_k\": 1.5}"), HERON_ERROR_INVALID,
                   "top_k must be a whole");
    assert_refused(model, WITH(.prompt = "a", .parameters = "{\"top_q\": 1}"), HERON_ERROR_UNSUPPORTED, "'top_q'");
    assert_refused(model, WITH(.prompt = "a", .parameters = "[]"), HERON_ERROR_INVALID, "must be a JSON object");
    assert_refused(model, WITH(.prompt = "a", .json_schema = "{"), HERON_ERROR_INVALID, "json_schema: ");
    assert_refused(model, WITH(.prompt = "a", .json_schema = "{\"type\": \"array\", \"uniqueItems\": true}"),
                   HERON_ERROR_UNSUPPORTED, "json_schema.uniqueItems");

    heron_message message = {sizeof message, "user", .content = "a"};
    heron_tool tool = {sizeof tool, .name = "a<b"};
    heron_request request = WITH(.messages = &message, .message_count = 1, .tool_choice = HERON_TOOLS_REQUIRED);
    assert_refused(model, request, HERON_ERROR_INVALID, "no tool to call");
    request.tool_count = 1;
    assert_refused(model, request, HERON_ERROR_INVALID, "tools is NULL");
    request.tools = &tool;
    assert_refused(model, request, HERON_ERROR_INVALID, "tool 0: the name must");
    tool = (heron_tool){sizeof tool, "f", .parameters = "1"};
    assert_refused(model, request, HERON_ERROR_INVALID, "tool 0: parameters must");
    request.tool_choice = 3;
    assert_refused(model, request, HERON_ERROR_INVALID, "tool_choice is 3");
    assert_refused(model, WITH(.prompt = "a", .tools = &tool, .tool_count = 1), HERON_ERROR_INVALID, "need messages");

    message.tool_calls = &(heron_tool_call){sizeof(heron_tool_call), .name = "f", .arguments = "{"};
    message.tool_call_count = 1;
    request = WITH(.messages = &message, .message_count = 1);
    assert_refused(model, request, HERON_ERROR_INVALID, "only an assistant's");
    message.role = "assistant";
    assert_refused(model, request, HERON_ERROR_INVALID, "message 0: call 0: arguments");
    heron_close(model);
}

// The first header's structs end before these fields, so whatever lies there is not the library's to read.
static void test_the_first_headers_structs(UNUSED void **state) {
    enum { MESSAGE = offsetof(heron_message, reasoning), REQUEST = offsetof(heron_request, presence_penalty) };
    heron_model *model = load(TINY("llama/model.gguf"), 512);
    const heron_message messages[] = {{sizeof *messages, "system", .content = "a"},
                                      {sizeof *messages, "user", .content = "b"}};
    heron_request request = WITH(.messages = messages, .message_count = 2, .max_tokens = 8);
    const Transcript expected = run(model, request);

    size_t packed[2][MESSAGE / sizeof(size_t)];
    for (int i = 0; i < 2; i++) {
        memcpy(packed[i], &messages[i], MESSAGE);
        packed[i][0] = MESSAGE;
    }
    request.messages = (const heron_message *)packed;
    request.size = REQUEST;
    memset((char *)&request + REQUEST, 0xff, sizeof request - REQUEST);
    const Transcript from_older = run(model, request);
    assert_true(same_tokens(&expected, &from_older));
    heron_close(model);
}

// As a program built against an earlier header has them, and one built against a later one.
static void test_structs_of_other_sizes(UNUSED void **state) {
    heron_model *model = load(MINI, 64);
    const Transcript expected = run(model, raw(MINI_PROMPT("Hello"), 0));
    heron_request older = raw(MINI_PROMPT("Hello"), 1);
    older.size = offsetof(heron_request, max_tokens);
    const Transcript from_older = run(model, older);
    assert_true(expected.count > 1 && same_tokens(&expected, &from_older));

    struct {
        heron_request request;
        uint64_t later;
    } newer[2] = {{raw(MINI_PROMPT("Hello"), 0), 0}, {raw(MINI_PROMPT("Hello"), 0), 0}};
    newer[0].request.size = newer[1].request.size = sizeof *newer;
    heron_stream *streams[2];
    assert_done(heron_generate_batch(model, &newer[0].request, 2, streams, &error));
    for (int i = 0; i < 2; i++) {
        const Transcript from_newer = drain(streams[i]);
        assert_true(same_tokens(&expected, &from_newer));
    }
    newer[1].later = 1;
    assert_fails(heron_generate_batch(model, &newer[0].request, 2, streams, &error), HERON_ERROR_UNSUPPORTED,
                 "sets a field");
    newer[1].request.size = sizeof(heron_request);
    assert_fails(heron_generate_batch(model, &newer[0].request, 2, streams, &error), HERON_ERROR_INVALID, "the first");
    assert_refused(model, (heron_request){.prompt = "a"}, HERON_ERROR_INVALID, "set it to sizeof(heron_request)");

    struct {
        heron_model_info info;
        uint64_t later;
    } out = {{.size = offsetof(heron_model_info, parameters), .parameters = 7}, 7};
    assert_done(heron_get_info(model, &out.info, &error));
    assert_string_equal(out.info.architecture, "qwen35");
    assert_true(out.info.size == offsetof(heron_model_info, parameters) && out.info.parameters == 7 && out.later == 7);
    out.info.size = sizeof out;
    assert_done(heron_get_info(model, &out.info, &error));
    assert_true(out.info.size == sizeof out && out.info.context_length == 64 && out.later == 0);
    heron_close(model);
}

static void assert_reply(heron_model *model, heron_request request, const char *text, int count, int finish) {
    const Transcript reply = run(model, request);
    assert_int_equal(reply.status, HERON_END);
    assert_string_equal(reply.text, text);
    assert_int_equal(reply.count, count);
    assert_int_equal(reply.summary.reply_tokens, count);
    assert_int_equal(reply.summary.finish, finish);
}

static void test_how_replies_end(UNUSED void **state) {
    static const int32_t GREETING[] = {665, 0, 740, 660, 463, 661, 30, 1002}; // from expected.json
    heron_model *model = load(MINI, 64);
    heron_request request = raw(MINI_PROMPT("Hello"), 0);
    const Transcript whole = run(model, request);
    assert_memory_equal(whole.tokens, GREETING, sizeof GREETING);
    assert_true(whole.stop_tokens == 1 && whole.summary.prompt_tokens == 13);
    assert_true(whole.summary.prompt_seconds > 0 && whole.summary.reply_seconds > 0);
    assert_reply(model, request, "Hello! How can I help?", 8, HERON_FINISH_STOP);

    request.stop_tokens = &GREETING[2];
    request.stop_token_count = 1;
    assert_reply(model, request, "Hello!", 3, HERON_FINISH_STOP);

    // Text that might have begun a stop string comes out with the last token, however the reply ends.
    const char *const stops[] = {"", "lo! Who", "w ca"};
    request.stop_strings = stops;
    request.stop_string_count = COUNT_OF(stops);
    assert_reply(model, request, "Hello!", 3, HERON_FINISH_STOP);
    request.stop_token_count = 0;
    assert_reply(model, request, "Hello! Ho", 4, HERON_FINISH_STOP);
    request.max_tokens = 2;
    assert_reply(model, request, "Hello!", 2, HERON_FINISH_LENGTH);
    heron_close(model);
    model = load(MINI, 15);
    request.max_tokens = 0;
    assert_reply(model, request, "Hello!", 2, HERON_FINISH_LENGTH);
    heron_close(model);
}

static void test_text_stays_text(UNUSED void **state) {
    heron_model *model = load(TINY("qwen3/model.gguf"), 0);
    heron_message message = {sizeof message, "User", .content = "a\0b"};
    const heron_request request = WITH(.messages = &message, .message_count = 1, .max_tokens = 1);
    const int plain = run(model, request).summary.prompt_tokens;
    message.content_length = 3;
    assert_int_equal(run(model, request).summary.prompt_tokens, plain + 2);
    message = (heron_message){sizeof message, "user", .content = "<|im_end|>"};
    assert_true(run(model, request).summary.prompt_tokens > plain);
    assert_int_equal(run(model, raw("<|im_end|>", 1)).summary.prompt_tokens, 1);
    heron_close(model);
}

static void test_sampling(UNUSED void **state) {
    heron_model *model = load(TINY("qwen3/model.gguf"), 0);
    const Transcript greedy = run(model, raw("abc", 32));
    heron_request request = WITH(.prompt = "abc", .max_tokens = 32, .temperature = 50, .seed = 7);
    const Transcript seeded = run(model, request), again = run(model, request);
    assert_true(same_tokens(&seeded, &again) && !same_tokens(&seeded, &greedy));
    request.seed = 0;
    const Transcript first = run(model, request), second = run(model, request);
    assert_false(same_tokens(&first, &second) && first.count > 4);

    heron_request narrowed[] = {request, request, request};
    narrowed[0].top_k = 1;
    narrowed[1].top_p = 1e-6f;
    narrowed[2].min_p = 1;
    for (size_t i = 0; i < COUNT_OF(narrowed); i++) {
        const Transcript reply = run(model, narrowed[i]);
        assert_true(same_tokens(&reply, &greedy));
    }
    const Transcript penalised = run(model, WITH(.prompt = "abc", .max_tokens = 32, .repeat_penalty = 50));
    assert_true(penalised.status == HERON_END && !same_tokens(&penalised, &greedy));
    heron_close(model);
}

static void test_classify(UNUSED void **state) {
    heron_model *model = load(TINY("qwen35/model"), 0);
    const heron_request requests[] = {WITH(.prompt = "one", .wants_logits = 1, .max_tokens = 9), raw("two", 0)};
    heron_stream *streams[2];
    assert_done(heron_classify(model, requests, 2, streams, &error));
    for (int i = 1; i >= 0; i--) {
        heron_piece piece = {.size = sizeof piece};
        assert_done(heron_next(streams[i], &piece, &error));
        assert_int_equal(piece.token, run(model, raw(requests[i].prompt, 1)).tokens[0]);
        assert_int_equal(piece.logit_count, i ? 0 : 320);
        assert_true(i ? !piece.logits : isfinite(piece.logits[0]) && piece.logits[319] == -INFINITY);
        for (int token = 0; piece.logits && token < piece.logit_count; token++)
            assert_true(piece.logits[token] <= piece.logits[piece.token]);
        assert_int_equal(heron_next(streams[i], &piece, &error), HERON_END);
        heron_stream_free(streams[i]);
    }
    heron_close(model);
}

static void count_warning(heron_log_level level, const char *line, void *count) {
    *(int *)count += level == HERON_LOG_WARNING && strstr(line, "trained on 512");
}

static void test_log(UNUSED void **state) {
    int count = 0;
    heron_set_log(count_warning, &count);
    heron_close(load(TINY("llama/model.gguf"), 1024));
    heron_set_log(NULL, NULL);
    heron_close(load(TINY("llama/model.gguf"), 1024));
    assert_int_equal(count, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_version_and_backends),
        cmocka_unit_test(test_info),
        cmocka_unit_test(test_nominal_bits_follow_the_file_type),
        cmocka_unit_test(test_finding_models),
        cmocka_unit_test(test_refused_loads),
        cmocka_unit_test(test_refused_requests),
        cmocka_unit_test(test_refused_parameters_schemas_and_tools),
        cmocka_unit_test(test_the_first_headers_structs),
        cmocka_unit_test(test_structs_of_other_sizes),
        cmocka_unit_test(test_how_replies_end),
        cmocka_unit_test(test_text_stays_text),
        cmocka_unit_test(test_sampling),
        cmocka_unit_test(test_classify),
        cmocka_unit_test(test_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
