#include "server/core/tokenize.h"

#include "base/utf8.h"
#include "chat/prompt.h"
#include "server/apis/anthropic/anthropic.h"
#include "server/apis/openai/openai.h"
#include "server/apis/responses/responses.h"
#include "server/core/wire.h"

enum { MAX_LISTED_TOKENS = 2000000 }; // with their pieces, they take some 30 bytes each

static bool read_llama_text(const Field *body, Query *query, ApiError *error) {
    return query_add_prompt(query, field_member(body, "content"), error) &&
           field_read_negated(field_member(body, "add_special"), false, &query->prompts.omits_bos, error) &&
           field_read_negated(field_member(body, "parse_special"), true, &query->prompts.control_is_plain, error) &&
           field_read_bool(field_member(body, "with_pieces"), &query->lists_pieces, error);
}

static bool read_crane_text(const Field *body, Query *query, ApiError *error) {
    const Field text = field_member(body, "text");
    if (field_member(body, "messages").value)
        return openai_read_conversation(body, query, error);
    if (!text.value)
        return REFUSE(text, error, ERROR_INVALID, "or messages is required");
    return query_add_prompt(query, text, error) &&
           field_read_negated(field_member(body, "add_special_tokens"), true, &query->prompts.omits_bos, error);
}

static bool read_tokens(const Field *body, Query *query, ApiError *error) {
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

static bool tokenize(const Answer *answer, bool counts, Buffer *out, Error *err) {
    const LoadedModel *model = instance_model(answer->instance);
    const Query *query = answer->query;
    Prompt prompt = {0};
    const TokenList *tokens = &prompt.tokens;
    bool ok = query->conversation.count
                  ? chat_template_render(model->template, &query->conversation, &prompt, err)
                  : raw_text_encode(model->tokenizer, query_prompt(query, 0), &prompt.tokens, err);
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

static bool tokenize_for_llama(const Answer *answer, Buffer *out, Error *err) {
    return tokenize(answer, false, out, err);
}

static bool tokenize_for_crane(const Answer *answer, Buffer *out, Error *err) {
    return tokenize(answer, true, out, err);
}

// Frees `text`.
static bool write_text(const char *key, Buffer *text, Buffer *out, Error *err) {
    buffer_printf(out, "{\"%s\":", key);
    wire_string(slice_of_buffer(text), out);
    buffer_append_string(out, "}");
    const bool ok = !text->failed || FAIL_MEMORY(err);
    buffer_free(text);
    return ok;
}

static bool detokenize(const Answer *answer, const char *key, bool shows_control, Buffer *out, Error *err) {
    Buffer text = {0};
    raw_text_decode(instance_model(answer->instance)->tokenizer, query_prompt(answer->query, 0), shows_control, &text);
    return write_text(key, &text, out, err);
}

static bool detokenize_for_llama(const Answer *answer, Buffer *out, Error *err) {
    return detokenize(answer, "content", true, out, err);
}

static bool detokenize_for_crane(const Answer *answer, Buffer *out, Error *err) {
    return detokenize(answer, "text", false, out, err);
}

static bool apply_template(const Answer *answer, Buffer *out, Error *err) {
    Buffer text = {0};
    const bool ok =
        chat_template_write(instance_model(answer->instance)->template, &answer->query->conversation, &text, err);
    return write_text("prompt", &text, out, err) && ok;
}

static bool count_input(const Answer *answer, const char *opening, Buffer *out, Error *err) {
    Prompt prompt;
    const bool ok =
        chat_template_render(instance_model(answer->instance)->template, &answer->query->conversation, &prompt, err);
    buffer_printf(out, "%s\"input_tokens\":%zu}", opening, prompt.tokens.count);
    prompt_free(&prompt);
    return ok;
}

static bool count_for_anthropic(const Answer *answer, Buffer *out, Error *err) {
    return count_input(answer, "{", out, err);
}

static bool count_for_responses(const Answer *answer, Buffer *out, Error *err) {
    return count_input(answer, "{\"object\":\"response.input_tokens\",", out, err);
}

const Protocol ANTHROPIC_COUNT = {anthropic_read, .error_shape = SHAPE_ANTHROPIC, .run_task = count_for_anthropic};
const Protocol RESPONSES_COUNT = {responses_read, .error_shape = SHAPE_OPENAI, .run_task = count_for_responses};
const Protocol LLAMA_TOKENIZE = {read_llama_text, .run_task = tokenize_for_llama};
const Protocol LLAMA_DETOKENIZE = {read_tokens, .run_task = detokenize_for_llama};
const Protocol LLAMA_APPLY_TEMPLATE = {openai_read_conversation, .run_task = apply_template};
const Protocol CRANE_TOKENIZE = {read_crane_text, .run_task = tokenize_for_crane};
const Protocol CRANE_DETOKENIZE = {read_tokens, .run_task = detokenize_for_crane};
