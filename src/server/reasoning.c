#include "server/reasoning.h"

#include <limits.h>

// Takes over `value`.
static bool set_argument(Query *query, const char *key, json_object *value, Refusal *refusal) {
    return json_set(&query->conversation.template_arguments, key, value) || FAIL_MEMORY(&refusal->error);
}

bool reasoning_switch(Query *query, bool on, Refusal *refusal) {
    return set_argument(query, "enable_thinking", json_object_new_boolean(on), refusal);
}

// Templates compare enable_thinking with false, so the string "false" would quietly leave thinking on.
static bool read_switch(Field field, Query *query, Refusal *refusal) {
    return field_allow(field, json_type_boolean, refusal) &&
           (!field.value || reasoning_switch(query, json_object_get_boolean(field.value), refusal));
}

// Unless the server or the request has said otherwise.
static bool prefer_reasoning(Query *query, Refusal *refusal) {
    return json_member(query->conversation.template_arguments, "enable_thinking") ||
           reasoning_switch(query, true, refusal);
}

static bool read_effort(Field field, Query *query, Refusal *refusal) {
    if (!field_allow(field, json_type_string, refusal))
        return false;
    if (field_is(field, "none"))
        return reasoning_switch(query, false, refusal);
    return !json_slice(field.value).length ||
           (set_argument(query, "reasoning_effort", json_object_get(field.value), refusal) &&
            prefer_reasoning(query, refusal));
}

static bool read_budget(Field field, Query *query, Refusal *refusal) {
    return field_read_int(field, -1, INT_MAX, &query->reasoning_budget, refusal);
}

static bool read_switch_or_effort(Field field, Query *query, Refusal *refusal) {
    return json_object_is_type(field.value, json_type_string) ? read_effort(field, query, refusal)
                                                              : read_switch(field, query, refusal);
}

// OpenAI's and OpenRouter's object.
static bool read_reasoning(Field field, Query *query, Refusal *refusal) {
    if (!json_object_is_type(field.value, json_type_object))
        return read_switch_or_effort(field, query, refusal);
    return read_switch(field_member(&field, "enabled"), query, refusal) &&
           read_effort(field_member(&field, "effort"), query, refusal) &&
           read_budget(field_member(&field, "max_tokens"), query, refusal);
}

// Anthropic's.
static bool read_thinking(Field field, Query *query, Refusal *refusal) {
    if (!json_object_is_type(field.value, json_type_object))
        return read_switch(field, query, refusal);
    const Field type = field_member(&field, "type");
    return read_budget(field_member(&field, "budget_tokens"), query, refusal) &&
           (field_is(type, "adaptive") ? prefer_reasoning(query, refusal)
                                       : reasoning_switch(query, !field_is(type, "disabled"), refusal));
}

static bool read_template_arguments(Field field, Query *query, Refusal *refusal) {
    if (!field.value)
        return true;
    if (!field_allow(field, json_type_object, refusal) ||
        !field_allow(field_member(&field, "enable_thinking"), json_type_boolean, refusal))
        return false;
    json_object_object_foreach (field.value, key, value) {
        if (value && !set_argument(query, key, json_object_get(value), refusal))
            return false;
    }
    return true;
}

// The name is for clients whose only setting is the model.
bool reasoning_read(const Field *body, Query *query, Refusal *refusal) {
    const Field output = field_member(body, "output_config");
    const Slice model = json_slice(field_member(body, "model").value);
    return read_thinking(field_member(body, "thinking"), query, refusal) &&
           read_switch(field_member(body, "enable_thinking"), query, refusal) &&
           read_switch_or_effort(field_member(body, "think"), query, refusal) &&
           read_reasoning(field_member(body, "reasoning"), query, refusal) &&
           read_effort(field_member(body, "reasoning_effort"), query, refusal) &&
           read_effort(field_member(&output, "effort"), query, refusal) &&
           read_budget(field_member(body, "thinking_budget"), query, refusal) &&
           read_budget(field_member(body, "thinking_token_budget"), query, refusal) &&
           read_budget(field_member(body, "thinking_budget_tokens"), query, refusal) &&
           read_budget(field_member(body, "reasoning_budget_tokens"), query, refusal) &&
           (!slice_ends_with(model, "-nothink") || reasoning_switch(query, false, refusal)) &&
           read_template_arguments(field_member(body, "chat_template_kwargs"), query, refusal);
}
