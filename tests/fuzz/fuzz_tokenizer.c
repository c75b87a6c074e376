// A text, then a GGUF or the parts of a folder. A tokenizer that loads must encode the text.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "chat/prompt/prompt.h"
#include "harness.h"

enum { ROWS = 400 };

static const char *const FILES[] = {"model/tokenizer.json", "model/tokenizer_config.json", "model/config.json",
                                    "model/generation_config.json"};

void fuzz_setup(void) {
    mkdir("model", 0700);
}

// A user's text never becomes a marker or a control token, but for the unknown token.
static void encode(const Tokenizer *tokenizer, Slice text, TextOrigin origin) {
    uint8_t *origins = malloc(text.length + 1);
    REQUIRE(origins);
    memset(origins, origin, text.length);
    TokenList tokens = {0};
    Error err = {0};
    accepted(tokenizer_encode(tokenizer, text, origins, &tokens, &err), &err);
    for (size_t i = 0; i < tokens.count; i++) {
        REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer));
        REQUIRE(tokens.ids[i] == tokenizer_unknown(tokenizer) ||
                tokenizer_kind(tokenizer, tokens.ids[i]) <= (origin == ORIGIN_USER ? TOKEN_TEXT : TOKEN_CONTROL));
    }
    free(tokens.ids);
    free(origins);
}

static bool load(const Checkpoint *checkpoint, Slice text) {
    Error err = {0};
    Tokenizer *tokenizer = checkpoint_tokenizer(checkpoint, &err);
    if (!accepted(tokenizer, &err))
        return false;
    const int size = tokenizer_size(tokenizer);
    REQUIRE(size <= ROWS);
    REQUIRE(tokenizer_bos(tokenizer) < size && tokenizer_eos(tokenizer) < size && tokenizer_closing(tokenizer) < size);
    encode(tokenizer, text, ORIGIN_TEMPLATE);
    encode(tokenizer, text, ORIGIN_USER);
    for (TemplateKind kind = 0; kind < TEMPLATE_KINDS; kind++) {
        Buffer source = {0};
        accepted(template_source_read(checkpoint, kind, &source, &err), &err);
        buffer_free(&source);
    }
    tokenizer_free(tokenizer);
    return true;
}

bool fuzz_one(Slice input) {
    const Slice text = take_part(&input);
    if (!slice_starts_with(input, "GGUF")) {
        for (size_t i = 0; i < COUNT_OF(FILES); i++)
            write_file(FILES[i], take_part(&input), 0);
        return load(&(Checkpoint){.config.vocabulary = ROWS, .folder = "model"}, text);
    }
    write_file("model.gguf", input, 0);
    Error err = {0};
    Gguf *gguf = gguf_open("model.gguf", &err);
    const bool loaded = accepted(gguf, &err) && load(&(Checkpoint){.config.vocabulary = ROWS, .gguf = gguf}, text);
    gguf_close(gguf);
    return loaded;
}
