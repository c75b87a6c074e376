// Any text, for a real tokenizer. Its tokens must spell what utf8proc normalises it to, with only those added tokens
// that its author may write.
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "harness.h"

static const Tokenizer *tokenizer;

void fuzz_setup(void) {
    tokenizer = load_tokenizer("model.gguf");
}

static void append_normalised(Slice text, Buffer *out) {
    uint8_t *normalised;
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): its options are flags
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    const ssize_t length = utf8proc_map((const uint8_t *)text.data, (ssize_t)text.length, &normalised, options);
    REQUIRE(length >= 0);
    buffer_append(out, normalised, (size_t)length);
    free(normalised);
}

// Each stretch between added tokens is normalised by itself.
static void check_spelling(Slice text, const TokenList *tokens, TokenKind highest) {
    Buffer spelled = {0}, expected = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        const Slice bytes = tokenizer_bytes(tokenizer, tokens->ids[i]);
        const TokenKind kind = tokenizer_kind(tokenizer, tokens->ids[i]);
        REQUIRE(kind <= highest);
        buffer_append(&spelled, bytes.data, bytes.length);
        if (kind == TOKEN_TEXT)
            continue;
        const char *found = memmem(text.data, text.length, bytes.data, bytes.length);
        REQUIRE(found);
        const size_t before = (size_t)(found - text.data);
        append_normalised((Slice){text.data, before}, &expected);
        buffer_append(&expected, bytes.data, bytes.length);
        text = (Slice){found + bytes.length, text.length - before - bytes.length};
    }
    append_normalised(text, &expected);
    REQUIRE(same_bytes(slice_of_buffer(&spelled), slice_of_buffer(&expected)));
    buffer_free(&spelled);
    buffer_free(&expected);
}

bool fuzz_one(Slice input) {
    static const TokenKind HIGHEST[] = {
        [ORIGIN_TEMPLATE] = TOKEN_CONTROL, [ORIGIN_AUTHOR] = TOKEN_MARKER, [ORIGIN_USER] = TOKEN_TEXT};
    const TextOrigin origin = take_choice(&input, ORIGIN_USER + 1);
    uint8_t *origins = malloc(input.length + 1);
    REQUIRE(origins);
    memset(origins, origin, input.length);
    TokenList tokens = {0};
    Error err = {0};
    const bool encoded = accepted(tokenizer_encode(tokenizer, input, origins, &tokens, &err), &err);
    REQUIRE(encoded == is_utf8(input));
    if (encoded && !memmem(input.data, input.length, "\u11a7", 3)) // which utf8proc drops after a Hangul syllable
        check_spelling(input, &tokens, HIGHEST[origin]);
    free(tokens.ids);
    free(origins);
    return encoded;
}
