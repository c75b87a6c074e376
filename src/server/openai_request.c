// Reads the settings of an OpenAI request, and refuses those that heron cannot honour.
#include <limits.h>

#include "base/sizes.h"
#include "server/openai.h"

typedef struct {
    const char *key;
    const char *neutral; // the JSON value that asks for nothing, or NULL if only absence does
} Feature;

// Without these the answer would be wrong. Some are llama.cpp's and vLLM's extensions.
static const Feature REFUSED[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"response_format", "{\"type\": \"text\"}"},
    {"functions", "[]"},
    {"modalities", "[\"text\"]"},
    {"echo", "false"},
    {"suffix", "\"\""},
    {"grammar", "\"\""},
    {"json_schema", NULL},
    {"structured_outputs", NULL},
    {"guided_json", NULL},
    {"guided_regex", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"continue_final_message", "false"},
    {"add_generation_prompt", "true"},
};

static bool is_neutral(json_object *value, const char *neutral_text) {
    json_object *neutral = neutral_text ? json_tokener_parse(neutral_text) : NULL;
    const bool numbers = json_object_is_type(neutral, json_type_int) && json_object_is_type(value, json_type_double);
    const bool same =
        numbers ? json_object_get_double(value) == json_object_get_double(neutral) : json_object_equal(value, neutral);
    json_object_put(neutral);
    return same;
}

static bool check_features(const Field *body, Refusal *refusal) {
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        const Field field = field_member(body, REFUSED[i].key);
        const char *neutral = REFUSED[i].neutral;
        if (field.value && !is_neutral(field.value, neutral))
            return REFUSE(field, refusal, ERROR_UNSUPPORTED, "is not supported; leave it out%s%s",
                          neutral ? ", or send " : "", neutral ? neutral : "");
    }
    return true;
}

static bool add_stop(Field field, Query *query, Refusal *refusal) {
    if (!field_require(field, json_type_string, refusal))
        return false;
    const Slice stop = json_slice(field.value);
    if (stop.length) // an empty one is a settings box left blank, and would end every reply at once
        query->stops[query->stop_count++] = stop;
    return true;
}

static bool read_stops(Field field, Query *query, Refusal *refusal) {
    if (!json_object_is_type(field.value, json_type_array))
        return !field.value || add_stop(field, query, refusal);
    if (json_length(field.value) > MAX_STOP_STRINGS)
        return REFUSE(field, refusal, ERROR_LIMIT, "may hold at most %d strings", MAX_STOP_STRINGS);
    for (size_t i = 0; i < json_length(field.value); i++)
        if (!add_stop(field_item(&field, i), query, refusal))
            return false;
    return true;
}

static bool read_settings(const Field *body, bool chat, Query *query, Refusal *refusal) {
    const Field stream_options = field_member(body, "stream_options");
    return check_features(body, refusal) && field_allow(field_member(body, "model"), json_type_string, refusal) &&
           openai_read_sampling(body, chat, query, refusal) &&
           field_read_int(field_member(body, "max_tokens"), -1, INT_MAX, &query->max_tokens, refusal) &&
           field_read_int(field_member(body, "max_completion_tokens"), -1, INT_MAX, &query->max_tokens, refusal) &&
           read_stops(field_member(body, "stop"), query, refusal) &&
           field_read_bool(field_member(body, "stream"), &query->stream, refusal) &&
           field_allow(stream_options, json_type_object, refusal) &&
           field_read_bool(field_member(&stream_options, "include_usage"), &query->stream_usage, refusal);
}

static bool read_prompt(Field field, Slice *prompt, Refusal *refusal) {
    json_object *text = json_length(field.value) == 1 ? field_item(&field, 0).value : field.value;
    if (json_object_is_type(field.value, json_type_array) && !json_object_is_type(text, json_type_string))
        return REFUSE(field, refusal, ERROR_UNSUPPORTED, "must be one string: heron takes no batches or token ids");
    field.value = text;
    *prompt = json_slice(text);
    return field_require(field, json_type_string, refusal);
}

bool openai_read_chat(const Field *body, Query *query, Refusal *refusal) {
    return openai_read_conversation(body, &query->conversation, refusal) && read_settings(body, true, query, refusal);
}

bool openai_read_completion(const Field *body, Query *query, Refusal *refusal) {
    return read_prompt(field_member(body, "prompt"), &query->raw_prompt, refusal) &&
           read_settings(body, false, query, refusal);
}
