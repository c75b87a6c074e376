#include "server/core/query.h"

#include <stdlib.h>

#include "server/core/dialect.h"

enum { MAX_DROPPED_BYTES = 600, MAX_SALT_BYTES = 4096 };

static void note_unread(Query *query, const Field *body) {
    json_object_object_foreach (body->value, key, value) {
        if (value && !json_member(*body->asked, key))
            query_note_dropped(query, (Field){.parent = body, .key = key});
    }
}

static bool read_cache_salt(Field field, Query *query, ApiError *error) {
    query->request.scope.salt = json_slice(field.value);
    return field_allow(field, json_type_string, error) &&
           (query->request.scope.salt.length <= MAX_SALT_BYTES ||
            REFUSE(field, error, ERROR_LIMIT, "may hold at most %d bytes", MAX_SALT_BYTES));
}

bool query_read(Query *query, const RequestDefaults *defaults, json_object *body, QueryReader *read, ApiError *error) {
    query->body = body;
    query->samples = 1;
    GenerateOptions *options = &query->request.options;
    *options = defaults->options;
    options->reply.stops = query->stops;
    options->stop_tokens = query->stop_tokens;
    options->reply.ensures_answer = true;
    if (defaults->template_arguments && // a copy, as the request adds to it and another thread reads it
        json_object_deep_copy(defaults->template_arguments, &query->conversation.template_arguments, NULL) != 0)
        return FAIL_MEMORY(&error->cause);
    json_object *asked = NULL;
    const Field root = {.value = body, .asked = &asked};
    const bool ok =
        read_cache_salt(field_member(&root, "cache_salt"), query, error) && (!read || read(&root, query, error));
    if (ok && body)
        note_unread(query, &root);
    options_settle_seed(options);
    json_object_put(asked);
    return ok;
}

void query_free(Query *query) {
    conversation_free(&query->conversation);
    free(query->prompts.parts);
    free(query->prompts.ends);
    buffer_free(&query->prompts.joined);
    free(query->biases);
    embeddings_free(query->request.embeddings);
    buffer_free(&query->dropped);
}

Request query_request(const Query *query, size_t choice) {
    Request request = query->request;
    request.conversation = query->conversation.count ? &query->conversation : NULL;
    request.prompt = query_prompt(query, choice / query->samples);
    request.options.job.sampling.seed += choice % query->samples;
    return request;
}

bool query_read_parameter(Query *query, Field field, const char *name, ApiError *error) {
    Error err;
    return !field.value || parameter_set_json(parameter_find(name), field.value, &query->request.options, &err) ||
           REFUSE(field, error, err.code, "%.240s", err.message);
}

void query_note_dropped(Query *query, Field field) {
    if (query->dropped.length > MAX_DROPPED_BYTES)
        return;
    char path[64];
    field_write_path(field, path, sizeof path);
    buffer_printf(&query->dropped, "%s%s", query->dropped.length ? ", " : "", path);
    const char *type = json_member_string(field.value, "type");
    if (type && !field.key)
        buffer_printf(&query->dropped, " (%.40s)", type);
}

bool query_read_each(Query *query, Field list, ItemReader *read, ApiError *error) {
    for (size_t i = 0; i < json_length(list.value); i++)
        if (!read(field_item(&list, i), query, error))
            return false;
    return field_allow(list, json_type_array, error);
}

bool query_check_messages(const Query *query, Field list, ApiError *error) {
    for (size_t i = 0; i < query->conversation.count; i++)
        if (query->conversation.messages[i].content.failed || query->conversation.messages[i].reasoning.failed)
            return FAIL_MEMORY(&error->cause);
    return query->conversation.count || REFUSE(list, error, ERROR_INVALID, "must hold at least one message");
}

RawText query_prompt(const Query *query, size_t index) {
    const Prompts *prompts = &query->prompts;
    if (index >= prompts->count || !prompts->parts)
        return (RawText){0};
    const size_t start = index ? prompts->ends[index - 1] : 0;
    return (RawText){prompts->parts + start, prompts->ends[index] - start, prompts->omits_bos,
                     prompts->control_is_plain};
}

bool query_read_token(const Query *query, Field field, int32_t *token, ApiError *error) {
    return (field.value || field_require(field, json_type_int, error)) &&
           field_read_int(field, 0, query->vocabulary - 1, token, error);
}

static bool add_part(Prompts *prompts, PromptPart part, ApiError *error) {
    if (!ARRAY_RESERVE(prompts->parts, prompts->part_capacity, prompts->part_count + 1))
        return FAIL_MEMORY(&error->cause);
    prompts->parts[prompts->part_count++] = part;
    return true;
}

static bool end_prompt(Prompts *prompts, ApiError *error) {
    if (!ARRAY_RESERVE(prompts->ends, prompts->capacity, prompts->count + 1))
        return FAIL_MEMORY(&error->cause);
    prompts->ends[prompts->count++] = prompts->part_count;
    return true;
}

bool query_add_text(Query *query, Slice text, ApiError *error) {
    return add_part(&query->prompts, (PromptPart){text, NO_TOKEN}, error) && end_prompt(&query->prompts, error);
}

static bool add_items(Query *query, Field array, bool takes_text, ApiError *error) {
    for (size_t i = 0; i < json_length(array.value); i++) {
        const Field item = field_item(&array, i);
        PromptPart part = {json_slice(item.value), NO_TOKEN};
        const bool is_text = takes_text && json_object_is_type(item.value, json_type_string);
        if (!(is_text || query_read_token(query, item, &part.token, error)) || !add_part(&query->prompts, part, error))
            return false;
    }
    return end_prompt(&query->prompts, error);
}

bool query_add_tokens(Query *query, Field field, ApiError *error) {
    return field_require(field, json_type_array, error) && add_items(query, field, false, error);
}

bool query_add_prompt(Query *query, Field field, ApiError *error) {
    if (json_object_is_type(field.value, json_type_array))
        return add_items(query, field, true, error);
    return field_require(field, json_type_string, error) && query_add_text(query, json_slice(field.value), error);
}

static size_t count_of_type(json_object *array, json_type type) {
    size_t count = 0;
    for (size_t i = 0; i < json_length(array); i++)
        count += json_object_is_type(json_object_array_get_idx(array, i), type);
    return count;
}

static bool add_joined(Query *query, Field array, ApiError *error) {
    Buffer *joined = &query->prompts.joined;
    for (size_t i = 0; i < json_length(array.value); i++)
        if (!field_append_text(field_item(&array, i), joined, error))
            return false;
    return query_add_text(query, slice_of_buffer(joined), error);
}

bool query_add_prompts(Query *query, Field field, ApiError *error) {
    const size_t count = json_length(field.value), strings = count_of_type(field.value, json_type_string);
    if (!count || strings + count_of_type(field.value, json_type_array) < count)
        return query_add_prompt(query, field, error);
    if (strings == count && query->dialect->joins_prompts)
        return add_joined(query, field, error);
    if (count > MAX_PROMPTS)
        return REFUSE(field, error, ERROR_LIMIT, "may hold at most %d prompts", MAX_PROMPTS);
    for (size_t i = 0; i < count; i++)
        if (!query_add_prompt(query, field_item(&field, i), error))
            return false;
    return true;
}
