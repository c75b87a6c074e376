#include "server/core/tokens.h"

#include "base/utf8.h"
#include "chat/prompt/prompt.h"
#include "server/core/wire.h"

enum { MAX_LISTED_TOKENS = 2000000 }; // with their pieces, they take some 30 bytes each

bool tokens_read(const Field *body, Query *query, ApiError *error) {
    return query_add_tokens(query, field_member(body, "tokens"), error);
}

static void write_piece(const Tokenizer *tokenizer, int32_t token, Buffer *out) {
    const Slice bytes = tokenizer_bytes(tokenizer, token);
    buffer_printf(out, "{\"id\":%d,\"piece\":", token);
    if (utf8_valid_length(bytes.data, bytes.length) == bytes.length)
        wire_string(bytes, out);
    else
        wire_bytes(bytes, out);
    buffer_append_string(out, "}");
}

bool tokens_write_list(const Answer *answer, bool counts, Buffer *out, Error *err) {
    const LoadedModel *model = instance_model(answer->instance);
    const Query *query = answer->query;
    Prompt prompt = {0};
    const TokenList *tokens = &prompt.tokens;
    bool ok = query->conversation.count
                  ? chat_template_render(model->template, &query->conversation, &prompt, err)
                  : raw_text_encode_closed(model->tokenizer, query_prompt(query, 0), &prompt.tokens, err);
    if (ok && tokens->count > MAX_LISTED_TOKENS)
        ok = FAIL(err, ERROR_LIMIT, "the text has %zu tokens, and a reply lists at most %d", tokens->count,
                  MAX_LISTED_TOKENS);
    buffer_append_string(out, "{\"tokens\":[");
    for (size_t i = 0; ok && i < tokens->count; i++) {
        buffer_append_string(out, i ? "," : "");
        if (query->lists_pieces)
            write_piece(model->tokenizer, tokens->ids[i], out);
        else
            buffer_printf(out, "%d", tokens->ids[i]);
        if (out->length > answer->max_bytes)
            ok = FAIL(err, ERROR_LIMIT, "the tokens would take more than the %zu MiB that the memory plan allows",
                      answer->max_bytes >> 20);
    }
    buffer_append_string(out, "]");
    if (counts)
        buffer_printf(out, ",\"count\":%zu", tokens->count);
    buffer_append_string(out, "}");
    prompt_free(&prompt);
    return ok;
}

bool tokens_write_text(const Answer *answer, const char *key, bool shows_control, Buffer *out, Error *err) {
    Buffer text = {0};
    raw_text_decode(instance_model(answer->instance)->tokenizer, query_prompt(answer->query, 0), shows_control, &text);
    return wire_text_object(key, &text, out, err);
}

bool tokens_write_count(const Answer *answer, Buffer *out, Error *err) {
    Prompt prompt;
    const bool ok =
        chat_template_render(instance_model(answer->instance)->template, &answer->query->conversation, &prompt, err);
    buffer_printf(out, "%zu", prompt.tokens.count);
    prompt_free(&prompt);
    return ok;
}
