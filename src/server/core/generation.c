#include "server/core/generation.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "server/core/unsupported.h"

enum { MAX_BIAS = 100 };

static bool read_parameters(const Field *body, Query *query, ApiError *error) {
    for (const Parameter *parameter = PARAMETERS; *parameter->names; parameter++)
        for (const char *const *name = parameter->names; *name; name++)
            if (!query_read_parameter(query, field_member(body, *name), *name, error))
                return false;
    return true;
}

static bool add_bias(Field field, int32_t token, Query *query, ApiError *error) {
    const bool is_false = json_object_is_type(field.value, json_type_boolean) && !json_object_get_boolean(field.value);
    float bias = 0;
    if (!is_false && !field_read_float(field, -MAX_BIAS, MAX_BIAS, &bias, error))
        return false;
    query->biases[query->request.options.job.sampling.bias_count++] =
        (LogitBias){token, is_false || bias == -MAX_BIAS ? -INFINITY : bias};
    return true;
}

static bool read_bias_object(Field field, Query *query, ApiError *error) {
    json_object_object_foreach (field.value, key, value) {
        const long token = *key && !key[strspn(key, "0123456789")] ? strtol(key, NULL, 10) : LONG_MAX;
        if (token >= query->vocabulary)
            return REFUSE(field, error, ERROR_INVALID, "has the key '%.40s', but token ids run from 0 to %d", key,
                          query->vocabulary - 1);
        if (!add_bias((Field){.value = value, .parent = &field, .key = key}, (int32_t)token, query, error))
            return false;
    }
    return true;
}

static bool read_bias_pairs(Field field, Query *query, ApiError *error) {
    for (size_t i = 0; i < json_length(field.value); i++) {
        const Field pair = field_item(&field, i);
        if (json_length(pair.value) != 2)
            return REFUSE(pair, error, ERROR_INVALID, "must be a pair of a token id and a bias");
        int32_t token = 0;
        if (!query_read_token(query, field_item(&pair, 0), &token, error) ||
            !add_bias(field_item(&pair, 1), token, query, error))
            return false;
    }
    return true;
}

static bool read_biases(Field field, Query *query, ApiError *error) {
    const bool pairs = json_object_is_type(field.value, json_type_array);
    if (!pairs && !field_allow(field, json_type_object, error))
        return false;
    const size_t count =
        field.value && !pairs ? (size_t)json_object_object_length(field.value) : json_length(field.value);
    if (!count)
        return true;
    query->request.options.job.sampling.biases = query->biases = calloc(count, sizeof *query->biases);
    if (!query->biases)
        return FAIL_MEMORY(&error->cause);
    return pairs ? read_bias_pairs(field, query, error) : read_bias_object(field, query, error);
}

static bool add_stop(Field field, Query *query, ApiError *error) {
    if (!field_require(field, json_type_string, error))
        return false;
    const Slice stop = json_slice(field.value);
    if (stop.length) // an empty one is a settings box left blank, and would end every reply at once
        query->stops[query->request.options.reply.stop_count++] = stop;
    return true;
}

static bool read_stops(Field field, Query *query, ApiError *error) {
    const bool is_list = json_object_is_type(field.value, json_type_array);
    if (query->request.options.reply.stop_count + (is_list ? json_length(field.value) : field.value != NULL) >
        MAX_STOP_STRINGS)
        return REFUSE(field, error, ERROR_LIMIT, "may hold at most %d strings", MAX_STOP_STRINGS);
    if (!is_list)
        return !field.value || add_stop(field, query, error);
    for (size_t i = 0; i < json_length(field.value); i++)
        if (!add_stop(field_item(&field, i), query, error))
            return false;
    return true;
}

static bool read_stop_tokens(Field field, Query *query, ApiError *error) {
    GenerateOptions *options = &query->request.options;
    if (!field_allow(field, json_type_array, error))
        return false;
    if (json_length(field.value) > MAX_STOP_TOKENS)
        return REFUSE(field, error, ERROR_LIMIT, "may hold at most %d ids", MAX_STOP_TOKENS);
    options->stop_token_count = (int)json_length(field.value);
    for (int i = 0; i < options->stop_token_count; i++)
        if (!query_read_token(query, field_item(&field, i), &query->stop_tokens[i], error))
            return false;
    return true;
}

// A floor on the reply's length is met where nothing could end it early.
static bool check_floor(Field field, const Query *query, ApiError *error) {
    const GenerateOptions *options = &query->request.options;
    int least = 0;
    const bool is_endless = options->reply.ignore_eos && !options->reply.stop_count && !options->stop_token_count &&
                            !options->reply.answer_schema && !toolset_is_offered(&query->conversation.tools);
    return field_read_int(field, 0, INT_MAX, &least, error) &&
           (!least || is_endless ||
            REFUSE(field, error, ERROR_UNSUPPORTED,
                   "is supported only with ignore_eos, and no stops, schema or tools; leave it out, or send 0"));
}

static bool read_ending(const Field *body, Query *query, ApiError *error) {
    return read_stops(field_member(body, "stop"), query, error) &&
           read_stops(field_member(body, "stop_sequences"), query, error) &&
           read_stop_tokens(field_member(body, "stop_token_ids"), query, error) &&
           check_floor(field_member(body, "min_tokens"), query, error) &&
           check_floor(field_member(body, "min_new_tokens"), query, error);
}

bool generation_read_sampling(const Field *body, Query *query, ApiError *error) {
    return read_parameters(body, query, error) &&
           unsupported_check_common(body, &query->request.options.job.sampling.order, error) &&
           read_biases(field_member(body, "logit_bias"), query, error) && read_ending(body, query, error);
}

// llama-server's and SGLang's ways to leave the reasoning in the answer. "raw" and "parsed" are Groq's words.
static bool read_reasoning_format(const Field *body, Query *query, ApiError *error) {
    GenerateOptions *options = &query->request.options;
    const Field format = field_member(body, "reasoning_format");
    const bool none = field_is(format, "none") || field_is(format, "raw"), legacy = field_is(format, "deepseek-legacy");
    if (!format.value)
        return field_read_negated(field_member(body, "separate_reasoning"), !options->reply.inline_reasoning,
                                  &options->reply.inline_reasoning, error);
    options->reply.inline_reasoning = none || (legacy && query->stream);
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
    query->request.options.reply.answer_schema = &query->schema;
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

bool generation_read(const Field *body, Query *query, ApiError *error) {
    return read_format(body, query, error) && generation_read_sampling(body, query, error) &&
           read_special_tokens(body, query, error) &&
           field_read_negated(field_member(body, "cache_prompt"), true, &query->request.options.job.recomputes,
                              error) &&
           field_read_bool(field_member(body, "stream"), &query->stream, error) &&
           read_reasoning_format(body, query, error);
}

bool generation_refuse_openai_only(const Field *body, ApiError *error) {
    static const Unsupported OPENAI_ONLY[] = {
        {"n", "1"},
        {"logprobs", "false"},
        {"top_logprobs", "0"},
        {"n_probs", "0"},
        {"include_stop_str_in_output", "false"},
        {"no_stop_trim", "false"},
        {"add_generation_prompt", "true"},
        {0},
    };
    return unsupported_check(body, OPENAI_ONLY, error);
}
