// tokenize GGUF|FOLDER ROWS [OUT]: loads the tokenizer of a model with ROWS embeddings, and prints JSON lines. The
// first describes the vocabulary. Then each input line, "TEXT" or "TEXT ORIGINS" in hexadecimal, gets its ids or an
// error. With OUT, the tokenizer is first saved there as a GGUF.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "text/tokenizer.h"

static void print_error(const Error *err) {
    json_object *message = json_object_new_string(err->message);
    printf("{\"code\": %d, \"error\": %s}\n", err->code, json_object_to_json_string(message));
    json_object_put(message);
}

static void describe(const Tokenizer *tokenizer, int rows, double seconds) {
    printf("{\"seconds\": %f, \"size\": %d, \"bos\": %d, \"eos\": %d, \"adds_bos\": %d, \"closing\": %d, \"unknown\": "
           "%d, \"tokens\": [",
           seconds, tokenizer_size(tokenizer), tokenizer_bos(tokenizer), tokenizer_eos(tokenizer),
           tokenizer_adds_bos(tokenizer), tokenizer_closing(tokenizer), tokenizer_unknown(tokenizer));
    for (int id = 0; id < rows; id++) {
        const Slice bytes = tokenizer_bytes(tokenizer, id);
        printf("%s[%d, %d, \"", id ? ", " : "", tokenizer_kind(tokenizer, id), tokenizer_is_stop(tokenizer, id));
        for (size_t i = 0; i < bytes.length; i++)
            printf("%02x", (uint8_t)bytes.data[i]);
        printf("\"]");
    }
    puts("]}");
}

// In place.
static Slice from_hex(char *digits) {
    const size_t length = strcspn(digits, " \n") / 2;
    for (size_t i = 0; i < length; i++)
        digits[i] = (char)strtol((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    return (Slice){digits, length};
}

static void encode_line(const Tokenizer *tokenizer, char *line) {
    char *space = strchr(line, ' ');
    const uint8_t *origins = space ? (const uint8_t *)from_hex(space + 1).data : NULL;
    const Slice text = from_hex(line);
    TokenList tokens = {0};
    Error err;
    const double start = clock_seconds();
    if (tokenizer_encode(tokenizer, text, origins, &tokens, &err)) {
        printf("{\"seconds\": %f, \"ids\": [", clock_seconds() - start);
        for (size_t i = 0; i < tokens.count; i++)
            printf("%s%d", i ? "," : "", tokens.ids[i]);
        const int32_t first = tokens.count ? tokens.ids[0] : NO_TOKEN;
        printf("], \"prefix_bytes\": %d}\n",
               tokenizer_prefixes_space(tokenizer) && slice_starts_with(tokenizer_bytes(tokenizer, first), " "));
    } else {
        print_error(&err);
    }
    free(tokens.ids);
}

static Tokenizer *load(const char *path, int rows, Error *err) {
    if (path_is_folder(path))
        return tokenizer_load((TokenizerSource){.vocabulary = rows, .folder = path}, err);
    Gguf *gguf = gguf_open(path, err);
    if (!gguf)
        return NULL;
    Tokenizer *tokenizer = tokenizer_load((TokenizerSource){.vocabulary = rows, .gguf = gguf}, err);
    gguf_close(gguf);
    return tokenizer;
}

static bool save(const Tokenizer *tokenizer, const char *path, Error *err) {
    GgufWriter writer = {0};
    Buffer header = {0};
    gguf_put_string(&writer, "general", "architecture", "llama"); // llama.cpp reads no vocabulary without one
    const bool is_described = tokenizer_put_gguf(tokenizer, &writer, err);
    bool ok = gguf_writer_finish(&writer, &header) ? is_described : FAIL_MEMORY(err);
    FILE *file = ok ? fopen(path, "wb") : NULL;
    if (ok && !(file && fwrite(header.data, header.length, 1, file) == 1))
        ok = FAIL(err, ERROR_IO, "cannot write %s", path);
    if (file)
        fclose(file);
    buffer_free(&header);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4)
        return 2;
    const int rows = (int)strtol(argv[2], NULL, 10);
    const double start = clock_seconds();
    Error err;
    Tokenizer *tokenizer = load(argv[1], rows, &err);
    if (!tokenizer || (argc == 4 && !save(tokenizer, argv[3], &err))) {
        print_error(&err);
        tokenizer_free(tokenizer);
        return 0;
    }
    describe(tokenizer, rows, clock_seconds() - start);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0)
        encode_line(tokenizer, line);
    free(line);
    tokenizer_free(tokenizer);
    return 0;
}
