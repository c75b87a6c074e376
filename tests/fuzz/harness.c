#include "harness.h"
#include "model/checkpoint.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "quant/encode.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t accepted_inputs;

// A target that refuses everything has stopped testing, so the runner looks at this.
static void report(void) {
    fprintf(stderr, "stat::accepted_inputs: %zu\n", accepted_inputs);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    (void)argc, (void)argv;
    fuzz_setup();
    return atexit(report);
}

// Refused inputs are kept out of the corpus. They would soon be most of it, and their mutants stop at the same check.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bool is_accepted = fuzz_one((Slice){(const char *)data, size});
    accepted_inputs += is_accepted;
    return is_accepted ? 0 : -1;
}

void fuzz_fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

// No target quantises, and the encoders are slow to compile.
bool encode_rows(const Encoding *encoding, void *out) {
    (void)encoding, (void)out;
    abort();
}

static void skip(Slice *input, size_t count) {
    count = MIN(count, input->length);
    *input = (Slice){input->data + count, input->length - count};
}

Slice take_part(Slice *input) {
    const char *end = memchr(input->data, PART_END, input->length);
    const Slice part = {input->data, end ? (size_t)(end - input->data) : input->length};
    skip(input, part.length + 1);
    return part;
}

void take_bytes(Slice *input, void *out, size_t count) {
    memset(out, 0, count);
    memcpy(out, input->data, MIN(count, input->length));
    skip(input, count);
}

unsigned take_choice(Slice *input, unsigned choices) {
    uint8_t byte;
    take_bytes(input, &byte, 1);
    return byte % choices;
}

const ChatFormat *take_format(Slice *input) {
    unsigned count = 1;
    while (CHAT_FORMATS[count])
        count++;
    return CHAT_FORMATS[take_choice(input, count)];
}

json_object *take_json(Slice *input) {
    const Slice part = take_part(input);
    json_object *value = NULL;
    Error err;
    if (is_utf8(part))
        accepted(json_parse(part.data, part.length, &value, &err), &err);
    return value;
}

bool same_bytes(Slice a, Slice b) {
    return a.length == b.length && (!a.length || memcmp(a.data, b.data, a.length) == 0);
}

bool is_utf8(Slice text) {
    return utf8_valid_length(text.data, text.length) == text.length;
}

bool is_json(Slice text) {
    static const char GRAMMAR[] =
        "(?(DEFINE)(?<gap>[ \\t\\r\\n]*+)"
        "(?<string>\"(?:[^\"\\\\\\x00-\\x1f]++|\\\\[\"\\\\/bfnrt]|\\\\u[0-9a-fA-F]{4})*+\")"
        "(?<number>-?(?:0|[1-9][0-9]*+)(?:\\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)"
        "(?<member>(?&gap)(?&string)(?&gap):(?&value))"
        "(?<array>\\[(?:(?&value)(?:,(?&value))*+|(?&gap))\\])"
        "(?<object>\\{(?:(?&member)(?:,(?&member))*+|(?&gap))\\})"
        "(?<value>(?&gap)(?>(?&string)|(?&object)|(?&array)|true|false|null|(?&number))(?&gap)))"
        "\\A(?&value)\\z";
    static pcre2_code *code;
    static pcre2_match_data *match;
    if (!code) {
        code = pcre2_compile((PCRE2_SPTR)GRAMMAR, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &(int){0}, &(size_t){0}, NULL);
        match = pcre2_match_data_create(1, NULL);
        REQUIRE(code && match);
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    }
    int result = pcre2_match(code, (PCRE2_SPTR)text.data, text.length, 0, 0, match, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(code, (PCRE2_SPTR)text.data, text.length, 0, PCRE2_NO_JIT, match, NULL);
    if (result < 0)
        fprintf(stderr, "not JSON: %.*s\n", (int)text.length, text.data);
    return result >= 0;
}

bool accepted(bool ok, const Error *err) {
    REQUIRE(ok || (err->code != ERROR_NONE && err->code != ERROR_MEMORY));
    REQUIRE(ok || (*err->message && is_utf8(slice_of(err->message)) && !strchr(err->message, '\n')));
    return ok;
}

void write_file(const char *path, Slice bytes, size_t size) {
    unlink(path); // some file systems flush a file that is truncated and written again
    const int file = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(file >= 0 && write(file, bytes.data, bytes.length) == (ssize_t)bytes.length);
    REQUIRE(ftruncate(file, (off_t)MAX(size, bytes.length)) == 0 && close(file) == 0);
}

const Tokenizer *load_tokenizer(const char *path) {
    Error err;
    Checkpoint *checkpoint = checkpoint_open(path, &err);
    const Tokenizer *tokenizer = checkpoint ? checkpoint_tokenizer(checkpoint, &err) : NULL;
    REQUIRE(tokenizer);
    checkpoint_close(checkpoint);
    return tokenizer;
}

// By chance alone, a string would seldom end, so one draw in three is of a token that closes something.
int32_t pick_token(const Tokenizer *tokenizer, const uint64_t *mask, unsigned *seed) {
    const int size = tokenizer_size(tokenizer), first = rand_r(seed) % size;
    const bool closes = rand_r(seed) % 3 == 0;
    int32_t any = NO_TOKEN;
    for (int i = 0; i < size; i++) {
        const int32_t token = (first + i) % size;
        if (!mask_has(mask, token))
            continue;
        const Slice bytes = tokenizer_bytes(tokenizer, token);
        if (!closes || tokenizer_is_stop(tokenizer, token) || (bytes.length == 1 && strchr("\"]}", *bytes.data)))
            return token;
        any = token;
    }
    REQUIRE(any != NO_TOKEN);
    return any;
}
