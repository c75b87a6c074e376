// Reads the settings of an OpenAI request.
#include "server/answer_format.h"
#include "server/llama.h"
#include "server/openai.h"
#include "server/unsupported.h"

// llama-server's and SGLang's ways to leave the reasoning in the answer. "raw" and "parsed" are Groq's words.
static bool read_reasoning_format(const Field *body, Query *query, Refusal *refusal) {
    const Field format = field_member(body, "reasoning_format");
    const bool none = field_is(format, "none") || field_is(format, "raw"), legacy = field_is(format, "deepseek-legacy");
    if (!format.value)
        return field_read_negated(field_member(body, "separate_reasoning"), !query->inline_reasoning,
                                  &query->inline_reasoning, refusal);
    query->inline_reasoning = none || (legacy && query->stream);
    return none || legacy || field_is(format, "auto") || field_is(format, "deepseek") || field_is(format, "parsed") ||
           REFUSE(format, refusal, ERROR_INVALID, "must be auto, deepseek, deepseek-legacy or none");
}

// A conversation's special tokens are its template's to write.
static bool read_special_tokens(const Field *body, Query *query, Refusal *refusal) {
    if (query->conversation.count)
        return unsupported_check(body, (const Unsupported[]){{"add_special_tokens", "false"}, {0}}, refusal);
    return field_read_negated(field_member(body, "add_special_tokens"), true, &query->prompts.omits_bos, refusal);
}

// Anthropic's schemas are always strict.
static bool read_format(const Field *body, Query *query, Refusal *refusal) {
    const Field text = field_member(body, "text"), output = field_member(body, "output_config");
    return answer_format_read(field_member(body, "response_format"), false, query, refusal) &&
           answer_format_read(field_member(&text, "format"), false, query, refusal) &&
           answer_format_read(field_member(body, "output_format"), true, query, refusal) &&
           answer_format_read(field_member(&output, "format"), true, query, refusal) &&
           answer_format_read_schema(field_member(body, "json_schema"), query, refusal) &&
           answer_format_read_schema(field_member(body, "guided_json"), query, refusal);
}

bool openai_read_shared(const Field *body, Query *query, Refusal *refusal) {
    return read_format(body, query, refusal) && openai_read_sampling(body, query, refusal) &&
           read_special_tokens(body, query, refusal) &&
           field_read_negated(field_member(body, "cache_prompt"), true, &query->recomputes, refusal) &&
           field_read_bool(field_member(body, "stream"), &query->stream, refusal) &&
           read_reasoning_format(body, query, refusal);
}

bool openai_refuse_its_own(const Field *body, Refusal *refusal) {
    static const Unsupported ITS_OWN[] = {
        {"n", "1"},
        {"logprobs", "false"},
        {"top_logprobs", "0"},
        {"n_probs", "0"},
        {"include_stop_str_in_output", "false"},
        {"no_stop_trim", "false"},
        {"add_generation_prompt", "true"},
        {0},
    };
    return unsupported_check(body, ITS_OWN, refusal);
}

// A completion gives the number of alternatives in `logprobs` itself.
static bool read_logprobs(const Field *body, bool chat, Query *query, Refusal *refusal) {
    const Field wanted = field_member(body, "logprobs"), top = field_member(body, "top_logprobs");
    if (!chat && wanted.value && !json_object_is_type(wanted.value, json_type_boolean)) {
        query->logprobs = true;
        return field_read_int(wanted, 0, MAX_TOP_LOGPROBS, &query->top_logprobs, refusal);
    }
    if (!field_read_bool(wanted, &query->logprobs, refusal) ||
        !field_read_int(top, 0, MAX_TOP_LOGPROBS, &query->top_logprobs, refusal))
        return false;
    return query->logprobs || !query->top_logprobs || REFUSE(top, refusal, ERROR_INVALID, "needs logprobs to be true");
}

// llama-server's way to ask for them.
static bool read_likeliest(Field field, Query *query, Refusal *refusal) {
    int count = 0;
    if (!field_read_int(field, 0, MAX_TOP_LOGPROBS, &count, refusal))
        return false;
    query->top_logprobs = count ?: query->top_logprobs;
    query->logprobs |= count > 0;
    return true;
}

bool openai_read_settings(const Field *body, bool chat, Query *query, Refusal *refusal) {
    const Field stream_options = field_member(body, "stream_options");
    return field_allow(field_member(body, "model"), json_type_string, refusal) &&
           openai_read_shared(body, query, refusal) && read_logprobs(body, chat, query, refusal) &&
           read_likeliest(field_member(body, "n_probs"), query, refusal) &&
           field_read_bool(field_member(body, "no_stop_trim"), &query->keeps_stop, refusal) &&
           field_read_bool(field_member(body, "include_stop_str_in_output"), &query->keeps_stop, refusal) &&
           field_allow(stream_options, json_type_object, refusal) &&
           field_read_bool(field_member(&stream_options, "include_usage"), &query->stream_usage, refusal);
}

static bool read_dialect_settings(const Field *body, bool chat, Query *query, Refusal *refusal) {
    return openai_read_settings(body, chat, query, refusal) &&
           field_read_int(field_member(body, "n"), 1, MAX_SAMPLES, &query->samples, refusal) &&
           (query->dialect != DIALECT_LLAMA_SERVER || llama_read_settings(body, query, refusal));
}

bool openai_read_chat(const Field *body, Query *query, Refusal *refusal) {
    return openai_read_conversation(body, query, refusal) &&
           (!query->conversation.is_closed ||
            REFUSE(field_member(body, "add_generation_prompt"), refusal, ERROR_UNSUPPORTED,
                   "may be false only with continue_final_message")) &&
           read_dialect_settings(body, true, query, refusal);
}

bool openai_read_completion(const Field *body, Query *query, Refusal *refusal) {
    return query_add_prompts(query, field_member(body, "prompt"), refusal) &&
           read_dialect_settings(body, false, query, refusal);
}
