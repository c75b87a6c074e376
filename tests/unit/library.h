// For the tests that see heron through its public header alone.
#pragma once

#include <stdbool.h>
#include <string.h>

#include <heron.h>

#include "check.h"

#define MINI_PROMPT(question) "<|im_start|>user\n" question "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static heron_error error; // the main thread's

#define assert_done(call) assert_ok((call) == HERON_OK, error)

#define assert_fails(call, status, words)                             \
    do {                                                              \
        error.message[0] = '\0';                                      \
        assert_int_equal(call, status);                               \
        if (!strstr(error.message, words))                            \
            fail_msg("'%s' does not say '%s'", error.message, words); \
    } while (0)

static inline heron_model *load(const char *path, int context) {
    const heron_load_options options = {
        .size = sizeof options, .backend = "cpu", .context_length = context, .threads = 2};
    heron_model *model;
    assert_done(heron_load(path, &options, &model, &error));
    return model;
}

static inline heron_request raw(const char *prompt, int max_tokens) {
    return (heron_request){.size = sizeof(heron_request), .prompt = prompt, .max_tokens = max_tokens};
}

typedef struct {
    heron_status status;
    heron_error error;
    int count, stop_tokens;
    int32_t tokens[512];
    char text[8192];
    heron_summary summary;
} Transcript;

// Reads a stream to its end, and frees it. It asserts nothing, so any thread may call it.
static inline Transcript drain(heron_stream *stream) {
    Transcript out = {.summary.size = sizeof out.summary};
    heron_piece piece = {.size = sizeof piece};
    while ((out.status = heron_next(stream, &piece, &out.error)) == HERON_OK && out.count < (int)COUNT_OF(out.tokens)) {
        out.tokens[out.count++] = piece.token;
        out.stop_tokens += piece.is_stop_token;
        strncat(out.text, piece.text, sizeof out.text - strlen(out.text) - 1);
    }
    heron_get_summary(stream, &out.summary, NULL);
    heron_stream_free(stream);
    return out;
}

static inline Transcript run(heron_model *model, heron_request request) {
    heron_stream *stream;
    Transcript refused = {0};
    refused.status = heron_generate(model, &request, &stream, &refused.error);
    return refused.status == HERON_OK ? drain(stream) : refused;
}

static inline bool same_tokens(const Transcript *a, const Transcript *b) {
    return a->status == HERON_END && b->status == HERON_END && a->count == b->count &&
           memcmp(a->tokens, b->tokens, sizeof a->tokens) == 0;
}
