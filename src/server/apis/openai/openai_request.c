// Reads the settings of an OpenAI request.
#include "server/apis/openai/openai.h"
#include "server/core/generation.h"

// A completion gives the number of alternatives in `logprobs` itself.
static bool read_logprobs(const Field *body, bool chat, Query *query, ApiError *error) {
    JobOptions *job = &query->request.options.job;
    const Field wanted = field_member(body, "logprobs"), top = field_member(body, "top_logprobs");
    if (!chat && wanted.value && !json_object_is_type(wanted.value, json_type_boolean)) {
        job->logprobs = true;
        return field_read_int(wanted, 0, MAX_TOP_LOGPROBS, &job->top_logprobs, error);
    }
    if (!field_read_bool(wanted, &job->logprobs, error) ||
        !field_read_int(top, 0, MAX_TOP_LOGPROBS, &job->top_logprobs, error))
        return false;
    return job->logprobs || !job->top_logprobs || REFUSE(top, error, ERROR_INVALID, "needs logprobs to be true");
}

// llama-server's way to ask for them.
static bool read_likeliest(Field field, Query *query, ApiError *error) {
    JobOptions *job = &query->request.options.job;
    int count = 0;
    if (!field_read_int(field, 0, MAX_TOP_LOGPROBS, &count, error))
        return false;
    job->top_logprobs = count ?: job->top_logprobs;
    job->logprobs |= count > 0;
    return true;
}

bool openai_read_settings(const Field *body, bool chat, Query *query, ApiError *error) {
    const Field stream_options = field_member(body, "stream_options");
    return field_allow(field_member(body, "model"), json_type_string, error) && generation_read(body, query, error) &&
           read_logprobs(body, chat, query, error) && read_likeliest(field_member(body, "n_probs"), query, error) &&
           field_read_bool(field_member(body, "no_stop_trim"), &query->keeps_stop, error) &&
           field_read_bool(field_member(body, "include_stop_str_in_output"), &query->keeps_stop, error) &&
           field_allow(stream_options, json_type_object, error) &&
           field_read_bool(field_member(&stream_options, "include_usage"), &query->stream_usage, error);
}

static bool read_dialect_settings(const Field *body, bool chat, Query *query, ApiError *error) {
    return openai_read_settings(body, chat, query, error) &&
           field_read_int(field_member(body, "n"), 1, MAX_SAMPLES, &query->samples, error) &&
           (!query->dialect->read_openai_extras || query->dialect->read_openai_extras(body, query, error));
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
