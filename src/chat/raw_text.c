#include "chat/raw_text.h"

#include <stdlib.h>
#include <string.h>

#include "chat/output/reply_parser.h"

static bool insert(TokenList *tokens, size_t index, int32_t token, Error *err) {
    if (!ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + 1))
        return FAIL_MEMORY(err);
    memmove(tokens->ids + index + 1, tokens->ids + index, (tokens->count++ - index) * sizeof token);
    tokens->ids[index] = token;
    return true;
}

static bool encode_text(const Tokenizer *tokenizer, Slice text, bool control_is_plain, TokenList *out, Error *err) {
    uint8_t *origins = control_is_plain ? malloc(text.length + 1) : NULL;
    if (origins)
        memset(origins, ORIGIN_AUTHOR, text.length);
    else if (control_is_plain)
        return FAIL_MEMORY(err);
    const bool ok = tokenizer_encode(tokenizer, text, origins, out, err);
    free(origins);
    return ok;
}

bool raw_text_encode(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err) {
    for (size_t i = 0; i < text.count; i++)
        if (!(text.parts[i].token == NO_TOKEN
                  ? encode_text(tokenizer, text.parts[i].text, text.control_is_plain, out, err)
                  : insert(out, out->count, text.parts[i].token, err)))
            return false;
    const int32_t bos = tokenizer_bos(tokenizer);
    // An encoder's input has both of its ends, even if its text has no tokens.
    const bool has_start = out->count ? out->ids[0] == bos : tokenizer_closing(tokenizer) == NO_TOKEN;
    const bool lacks_bos = text.count && text.parts->token == NO_TOKEN && !has_start;
    return text.omits_bos || !tokenizer_adds_bos(tokenizer) || !lacks_bos || insert(out, 0, bos, err);
}

static void append_text(void *out, PieceKind kind, Slice piece) {
    (void)kind;
    buffer_append(out, piece.data, piece.length);
}

void raw_text_decode(const Tokenizer *tokenizer, RawText text, bool shows_control, Buffer *out) {
    ReplyParser parser = {.options = {.give = append_text, .user = out},
                          .drops_space = !shows_control && tokenizer_prefixes_space(tokenizer)};
    for (size_t i = 0; i < text.count; i++)
        if (text.parts[i].token == NO_TOKEN)
            reply_parser_take(&parser, (ReplyToken){TOKEN_TEXT, .bytes = text.parts[i].text});
        else if (shows_control || tokenizer_kind(tokenizer, text.parts[i].token) != TOKEN_CONTROL)
            reply_parser_take(&parser,
                              (ReplyToken){TOKEN_TEXT, .bytes = tokenizer_bytes(tokenizer, text.parts[i].token)});
    JobResult result = {0};
    reply_parser_finish(&parser, &result);
    out->failed |= result.reason == FINISH_ERROR;
    reply_parser_free(&parser);
}
