// Reads the settings of an OpenAI request.
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/core/unsupported.h"

// llama-server's and SGLang's ways to leave the reasoning in the answer. "raw" and "parsed" are Groq's words.
static bool read_reasoning_format(const Field *body, Query *query, ApiError *error) {
    const Field format = field_member(body, "reasoning_format");
    const bool none = field_is(format, "none") || field_is(format, "raw"), legacy = field_is(format, "deepseek-legacy");
    if (!format.value)
        return field_read_negated(field_member(body, "separate_reasoning"), !query->inline_reasoning,
                                  &query->inline_reasoning, error);
    query->inline_reasoning = none || (legacy && query->stream);
    return none || legacy || field_is(format, "auto") || field_is(format, "deepseek") || field_is(format, "parsed") ||
           REFUSE(format, error, ERROR_INVALID, "must be auto, deepseek, deepseek-legacy or none");
}

// A conversation's special tokens are its template's to write.
static bool read_special_tokens(const Field *body, Query *query, ApiError *error) {
    if (query->conversation.count)
        return unsupported_check(body, (const Unsupported[]){{"add_special_tokens", "false"}, {0}}, error);
    return field_read_negated(field_member(body, "add_special_tokens"), true, &query->prompts.omits_bos, error);
}

static bool require_json(Field schema, bool is_strict, Query *query, ApiError *error) {
    if (conversation_has_begun_answer(&query->conversation))
        return REFUSE(schema, error, ERROR_UNSUPPORTED, "cannot be enforced on a message that has already begun");
    field_write_path(schema, query->schema_path, sizeof query->schema_path);
    query->schema = (Schema){schema.value, is_strict, query->schema_path};
    return field_allow(schema, json_type_object, error);
}

// A bare schema, as llama-server and vLLM take one.
static bool read_bare_schema(Field schema, Query *query, ApiError *error) {
    return !schema.value || require_json(schema, false, query, error);
}

// {"type": "text" | "json_object" | "json_schema"}, with `schema` and `strict` beside that or under "json_schema".
static bool read_answer_format(Field format, bool is_strict_by_default, Query *query, ApiError *error) {
    const Field type = field_member(&format, "type"), nested = field_member(&format, "json_schema");
    const Field holder = nested.value ? nested : format, schema = field_member(&holder, "schema");
    if (!field_allow(format, json_type_object, error))
        return false;
    if (!type.value || field_is(type, "text"))
        return true;
    if (!field_is(type, "json_object") && !field_is(type, "json_schema"))
        return REFUSE(type, error, ERROR_UNSUPPORTED, "must be text, json_object or json_schema");
    bool is_strict = is_strict_by_default;
    return field_read_bool(field_member(&holder, "strict"), &is_strict, error) &&
           (field_is(type, "json_object") || field_require(schema, json_type_object, error)) &&
           require_json(schema, is_strict, query, error);
}

// Anthropic's schemas are always strict.
static bool read_format(const Field *body, Query *query, ApiError *error) {
    const Field text = field_member(body, "text"), output = field_member(body, "output_config");
    return read_answer_format(field_member(body, "response_format"), false, query, error) &&
           read_answer_format(field_member(&text, "format"), false, query, error) &&
           read_answer_format(field_member(body, "output_format"), true, query, error) &&
           read_answer_format(field_member(&output, "format"), true, query, error) &&
           read_bare_schema(field_member(body, "json_schema"), query, error) &&
           read_bare_schema(field_member(body, "guided_json"), query, error);
}

bool openai_read_shared(const Field *body, Query *query, ApiError *error) {
    return read_format(body, query, error) && openai_read_sampling(body, query, error) &&
           read_special_tokens(body, query, error) &&
           field_read_negated(field_member(body, "cache_prompt"), true, &query->recomputes, error) &&
           field_read_bool(field_member(body, "stream"), &query->stream, error) &&
           read_reasoning_format(body, query, error);
}

bool openai_refuse_its_own(const Field *body, ApiError *error) {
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
    return unsupported_check(body, ITS_OWN, error);
}

// A completion gives the number of alternatives in `logprobs` itself.
static bool read_logprobs(const Field *body, bool chat, Query *query, ApiError *error) {
    const Field wanted = field_member(body, "logprobs"), top = field_member(body, "top_logprobs");
    if (!chat && wanted.value && !json_object_is_type(wanted.value, json_type_boolean)) {
        query->logprobs = true;
        return field_read_int(wanted, 0, MAX_TOP_LOGPROBS, &query->top_logprobs, error);
    }
    if (!field_read_bool(wanted, &query->logprobs, error) ||
        !field_read_int(top, 0, MAX_TOP_LOGPROBS, &query->top_logprobs, error))
        return false;
    return query->logprobs || !query->top_logprobs || REFUSE(top, error, ERROR_INVALID, "needs logprobs to be true");
}

// llama-server's way to ask for them.
static bool read_likeliest(Field field, Query *query, ApiError *error) {
    int count = 0;
    if (!field_read_int(field, 0, MAX_TOP_LOGPROBS, &count, error))
        return false;
    query->top_logprobs = count ?: query->top_logprobs;
    query->logprobs |= count > 0;
    return true;
}

bool openai_read_settings(const Field *body, bool chat, Query *query, ApiError *error) {
    const Field stream_options = field_member(body, "stream_options");
    return field_allow(field_member(body, "model"), json_type_string, error) &&
           openai_read_shared(body, query, error) && read_logprobs(body, chat, query, error) &&
           read_likeliest(field_member(body, "n_probs"), query, error) &&
           field_read_bool(field_member(body, "no_stop_trim"), &query->keeps_stop, error) &&
           field_read_bool(field_member(body, "include_stop_str_in_output"), &query->keeps_stop, error) &&
           field_allow(stream_options, json_type_object, error) &&
           field_read_bool(field_member(&stream_options, "include_usage"), &query->stream_usage, error);
}

static bool read_dialect_settings(const Field *body, bool chat, Query *query, ApiError *error) {
    return openai_read_settings(body, chat, query, error) &&
           field_read_int(field_member(body, "n"), 1, MAX_SAMPLES, &query->samples, error) &&
           (query->dialect != DIALECT_LLAMA_SERVER || llama_read_settings(body, query, error));
}

bool openai_read_chat(const Field *body, Query *query, ApiError *error) {
    return openai_read_conversation(body, query, error) &&
           (!query->conversation.is_closed ||
            REFUSE(field_member(body, "add_generation_prompt"), error, ERROR_UNSUPPORTED,
                   "may be false only with continue_final_message")) &&
           read_dialect_settings(body, true, query, error);
}

bool openai_read_completion(const Field *body, Query *query, ApiError *error) {
    return query_add_prompts(query, field_member(body, "prompt"), error) &&
           read_dialect_settings(body, false, query, error);
}
