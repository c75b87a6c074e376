// heron_embed, through the public header alone.
#include <math.h>

#include "library.h"

#define EMBEDDING TEST_DATA "/embedding/model.gguf"
#define TEXT(...) ((heron_input){.size = sizeof(heron_input), __VA_ARGS__})

enum { WIDTH = 64, CONTEXT = 64 };

// From tests/data/embedding/vectors.json: "red fox", and the start of transformers' last and mean state for it.
static const int32_t RED_FOX[] = {277, 67, 220, 69, 78, 87, 300};
static const float LAST[] = {0.256658f, -0.415815f, 1.262544f}, MEAN[] = {-0.116019f, 0.086775f, -0.523846f};

static heron_status start(heron_model *model, const heron_input *inputs, size_t count, size_t dimensions,
                          heron_stream **stream) {
    return heron_embed(model, &(heron_embed_request){sizeof(heron_embed_request), inputs, count, dimensions}, stream,
                       &error);
}

// Returns the count of tokens.
static int embed(heron_model *model, const heron_input *inputs, size_t count, size_t dimensions, float out[][WIDTH]) {
    heron_stream *stream;
    heron_piece piece = {.size = sizeof piece};
    assert_done(start(model, inputs, count, dimensions, &stream));
    for (size_t i = 0; i < count; i++) {
        assert_done(heron_next(stream, &piece, &error));
        assert_int_equal(piece.kind, HERON_PIECE_EMBEDDING);
        assert_int_equal(piece.dimensions, dimensions ?: WIDTH);
        memcpy(out[i], piece.embedding, sizeof(float) * piece.dimensions);
    }
    assert_int_equal(heron_next(stream, &piece, &error), HERON_END);
    heron_summary summary = {.size = sizeof summary};
    assert_done(heron_get_summary(stream, &summary, &error));
    assert_int_equal(summary.finish, HERON_FINISH_STOP);
    heron_stream_free(stream);
    return summary.prompt_tokens;
}

static void assert_pools(heron_model *model, const char *pooling, const float expected[3]) {
    heron_model_info info = {.size = sizeof info};
    assert_done(heron_get_info(model, &info, &error));
    assert_string_equal(info.pooling, pooling);
    float vector[1][WIDTH];
    assert_int_equal(embed(model, &TEXT(.text = "red fox"), 1, 3, vector), COUNT_OF(RED_FOX));
    const float length = sqrtf(expected[0] * expected[0] + expected[1] * expected[1] + expected[2] * expected[2]);
    for (int i = 0; i < 3; i++)
        assert_true(fabsf(vector[0][i] - expected[i] / length) < 1e-4f);
    heron_close(model);
}

static void test_vectors_are_those_of_transformers(UNUSED void **state) {
    assert_pools(load(EMBEDDING, CONTEXT), "last", LAST);
    heron_load_options options = {.size = sizeof options, .backend = "cpu", .pooling = "mean"};
    heron_model *model;
    assert_done(heron_load(TEST_DATA "/embedding/model", &options, &model, &error));
    assert_pools(model, "mean", MEAN);
    options.pooling = "max";
    assert_fails(heron_load(EMBEDDING, &options, &model, &error), HERON_ERROR_INVALID, "pooling: expected last, mean");
}

static void test_a_batch_gives_what_each_input_does_alone(UNUSED void **state) {
    heron_model *model = load(EMBEDDING, CONTEXT);
    const heron_input inputs[] = {TEXT(.text = "red fox and more", .text_length = 7),
                                  TEXT(.tokens = RED_FOX, .token_count = COUNT_OF(RED_FOX)),
                                  TEXT(.text = ""),
                                  TEXT(.text = "blue whale"),
                                  TEXT(.tokens = RED_FOX, .token_count = 1),
                                  TEXT(.text = "more inputs than there are slots")};
    float together[COUNT_OF(inputs)][WIDTH], alone[1][WIDTH];
    embed(model, inputs, COUNT_OF(inputs), 0, together);
    assert_memory_equal(together[0], together[1], sizeof alone);
    assert_memory_not_equal(together[0], together[3], sizeof alone);
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        embed(model, &inputs[i], 1, 0, alone);
        assert_memory_equal(alone, together[i], sizeof alone);
    }
    heron_close(model);
}

static void test_refusals(UNUSED void **state) {
    static const int32_t MANY[CONTEXT + 1] = {0}, BEYOND = 320;
    const heron_input good = TEXT(.text = "a");
    heron_stream *stream;
    heron_model *model = load(EMBEDDING, CONTEXT);
    assert_fails(start(model, &good, 0, 0, &stream), HERON_ERROR_INVALID, "no inputs");
    assert_fails(start(model, NULL, 1, 0, &stream), HERON_ERROR_INVALID, "inputs is NULL");
    assert_fails(start(model, &good, 1, WIDTH + 1, &stream), HERON_ERROR_INVALID, "have only 64");
    assert_fails(start(model, (heron_input[]){good, TEXT()}, 2, 0, &stream), HERON_ERROR_INVALID, "input 1: it needs");
    assert_fails(start(model, &TEXT(.text = "\xff"), 1, 0, &stream), HERON_ERROR_INVALID, "not valid UTF-8");
    assert_fails(start(model, &TEXT(.tokens = &BEYOND, .token_count = 1), 1, 0, &stream), HERON_ERROR_INVALID, "320");
    assert_null(stream);

    assert_done(start(model, (heron_input[]){good, TEXT(.tokens = MANY, .token_count = CONTEXT + 1)}, 2, 0, &stream));
    const Transcript too_long = drain(stream), reply = run(model, raw("a", 1));
    assert_fails((error = too_long.error, too_long.status), HERON_ERROR_CONTEXT, "input 1 has 65 tokens");
    assert_fails((error = reply.error, reply.status), HERON_ERROR_UNSUPPORTED, "is an embedding model");
    heron_close(model);

    model = load(TINY("qwen3/model.gguf"), CONTEXT);
    assert_fails(start(model, &good, 1, 0, &stream), HERON_ERROR_UNSUPPORTED, "gives no embeddings");
    heron_close(model);
}

// The mean reads every input afresh, so these take far longer than the calls that end them.
static void test_cancelling_and_closing(UNUSED void **state) {
    static heron_input inputs[20000];
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = TEXT(.text = "the grey heron stands still in the shallow water");
    const heron_load_options options = {.size = sizeof options, .backend = "cpu", .pooling = "mean"};
    heron_model *model;
    heron_stream *cancelled, *orphaned, *finished;
    heron_piece piece = {.size = sizeof piece};
    assert_done(heron_load(EMBEDDING, &options, &model, &error));
    assert_done(start(model, inputs, COUNT_OF(inputs), 1, &cancelled));
    assert_done(start(model, inputs, COUNT_OF(inputs), 1, &orphaned));
    assert_done(start(model, inputs, 2, 1, &finished));
    assert_done(heron_next(finished, &piece, &error));
    heron_cancel(cancelled);
    const Transcript ended = drain(cancelled);
    assert_int_equal(ended.summary.finish, HERON_FINISH_CANCELLED);
    heron_close(model);
    assert_fails(heron_next(orphaned, &piece, &error), HERON_ERROR_CANCELLED, "the model was closed");
    assert_done(heron_next(finished, &piece, &error));
    assert_true(fabsf(piece.embedding[0]) == 1);
    heron_stream_free(orphaned);
    heron_stream_free(finished);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_vectors_are_those_of_transformers),
        cmocka_unit_test(test_a_batch_gives_what_each_input_does_alone),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_cancelling_and_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
