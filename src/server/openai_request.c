// Reads the settings of an OpenAI request, and refuses those that heron cannot honour.
#include <limits.h>

#include "server/answer_format.h"
#include "server/llama.h"
#include "server/openai.h"
#include "server/unsupported.h"

// Some are llama.cpp's and vLLM's extensions.
static const Unsupported REFUSED[] = {
    {"best_of", "1"},
    {"functions", "[]"},
    {"modalities", "[\"text\"]"},
    {"echo", "false"},
    {"suffix", "\"\""},
    {"grammar", "\"\""},
    {"structured_outputs", NULL},
    {"guided_regex", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {0},
};

bool openai_read_settings(const Field *body, bool chat, Query *query, Refusal *refusal) {
    const Field stream_options = field_member(body, "stream_options");
    return unsupported_check(body, REFUSED, refusal) &&
           field_allow(field_member(body, "model"), json_type_string, refusal) &&
           openai_read_sampling(body, chat, query, refusal) &&
           answer_format_read(field_member(body, "response_format"), false, query, refusal) &&
           answer_format_read_schema(field_member(body, "json_schema"), query, refusal) &&
           answer_format_read_schema(field_member(body, "guided_json"), query, refusal) &&
           field_read_int(field_member(body, "max_tokens"), -1, INT_MAX, &query->max_tokens, refusal) &&
           field_read_int(field_member(body, "max_completion_tokens"), -1, INT_MAX, &query->max_tokens, refusal) &&
           field_read_bool(field_member(body, "stream"), &query->stream, refusal) &&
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
