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

static bool encode_parts(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err) {
    for (size_t i = 0; i < text.count; i++)
        if (!(text.parts[i].token == NO_TOKEN
                  ? encode_text(tokenizer, text.parts[i].text, text.control_is_plain, out, err)
                  : insert(out, out->count, text.parts[i].token, err)))
            return false;
    return true;
}

static bool wants_bos(const Tokenizer *tokenizer, RawText text) {
    return !text.omits_bos && tokenizer_adds_bos(tokenizer) && text.count && text.parts->token == NO_TOKEN;
}

bool raw_text_encode(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err) {
    if (!encode_parts(tokenizer, text, out, err))
        return false;
    const int32_t bos = tokenizer_bos(tokenizer);
    return !wants_bos(tokenizer, text) || !out->count || out->ids[0] == bos || insert(out, 0, bos, err);
}

bool raw_text_encode_closed(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err) {
    const int32_t closing = tokenizer_closing(tokenizer);
    if (closing == NO_TOKEN || text.omits_bos)
        return raw_text_encode(tokenizer, text, out, err);
    const bool ends_in_text = text.count && text.parts[text.count - 1].token == NO_TOKEN;
    return encode_parts(tokenizer, text, out, err) &&
           (!wants_bos(tokenizer, text) || insert(out, 0, tokenizer_bos(tokenizer), err)) &&
           (!ends_in_text || insert(out, out->count, closing, err));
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
