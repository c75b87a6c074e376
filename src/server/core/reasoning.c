// Reads whether and how long the model is to think, in every client's spelling, and the template's other arguments.

#include "server/core/generation.h"

// Takes over `value`.
static bool set_argument(Query *query, const char *key, json_object *value, ApiError *error) {
    return json_set(&query->conversation.template_arguments, key, value) || FAIL_MEMORY(&error->cause);
}

bool reasoning_switch(Query *query, bool on, ApiError *error) {
    return set_argument(query, "enable_thinking", json_object_new_boolean(on), error);
}

// Templates compare enable_thinking with false, so the string "false" would quietly leave thinking on.
static bool read_switch(Field field, Query *query, ApiError *error) {
    return field_allow(field, json_type_boolean, error) &&
           (!field.value || reasoning_switch(query, json_object_get_boolean(field.value), error));
}

// Unless the server or the request has said otherwise.
static bool prefer_reasoning(Query *query, ApiError *error) {
    return json_member(query->conversation.template_arguments, "enable_thinking") ||
           reasoning_switch(query, true, error);
}

static bool read_effort(Field field, Query *query, ApiError *error) {
    if (!field_allow(field, json_type_string, error))
        return false;
    if (field_is(field, "none"))
        return reasoning_switch(query, false, error);
    return !json_slice(field.value).length ||
           (set_argument(query, "reasoning_effort", json_object_get(field.value), error) &&
            prefer_reasoning(query, error));
}

static bool read_budget(Field field, Query *query, ApiError *error) {
    return query_read_parameter(query, field, "thinking_budget", error);
}

static bool read_switch_or_effort(Field field, Query *query, ApiError *error) {
    return json_object_is_type(field.value, json_type_string) ? read_effort(field, query, error)
                                                              : read_switch(field, query, error);
}

// OpenAI's and OpenRouter's object.
static bool read_reasoning(Field field, Query *query, ApiError *error) {
    if (!json_object_is_type(field.value, json_type_object))
        return read_switch_or_effort(field, query, error);
    return read_switch(field_member(&field, "enabled"), query, error) &&
           read_effort(field_member(&field, "effort"), query, error) &&
           read_budget(field_member(&field, "max_tokens"), query, error);
}

// Anthropic's.
static bool read_thinking(Field field, Query *query, ApiError *error) {
    if (!json_object_is_type(field.value, json_type_object))
        return read_switch(field, query, error);
    const Field type = field_member(&field, "type");
    return read_budget(field_member(&field, "budget_tokens"), query, error) &&
           (field_is(type, "adaptive") ? prefer_reasoning(query, error)
                                       : reasoning_switch(query, !field_is(type, "disabled"), error));
}

static bool read_template_arguments(Field field, Query *query, ApiError *error) {
    if (!field.value)
        return true;
    if (!field_allow(field, json_type_object, error) ||
        !field_allow(field_member(&field, "enable_thinking"), json_type_boolean, error))
        return false;
    json_object_object_foreach (field.value, key, value) {
        if (value && !set_argument(query, key, json_object_get(value), error))
            return false;
    }
    return true;
}

// The name is for clients whose only setting is the model.
bool reasoning_read(const Field *body, Query *query, ApiError *error) {
    const Field output = field_member(body, "output_config");
    const Slice model = json_slice(field_member(body, "model").value);
    return read_thinking(field_member(body, "thinking"), query, error) &&
           read_switch(field_member(body, "enable_thinking"), query, error) &&
           read_switch_or_effort(field_member(body, "think"), query, error) &&
           read_reasoning(field_member(body, "reasoning"), query, error) &&
           read_effort(field_member(body, "reasoning_effort"), query, error) &&
           read_effort(field_member(&output, "effort"), query, error) &&
           (!slice_ends_with(model, "-nothink") || reasoning_switch(query, false, error)) &&
           read_template_arguments(field_member(body, "chat_template_kwargs"), query, error);
}
