#include "chat/prompt/template_variables.h"

#include <string.h>

// Templates ask whether a key is defined, so an empty one is left out.
static void put_optional(JinjaVariables *variables, const char *key, const Buffer *text, TextOrigin origin) {
    if (text->length)
        jinja_put_text(variables, key, slice_of_buffer(text), origin);
}

static void put_call(JinjaVariables *variables, const ToolCall *call) {
    jinja_begin_object(variables, NULL);
    put_optional(variables, "id", &call->id, ORIGIN_USER);
    jinja_put_text(variables, "type", slice_of("function"), ORIGIN_TEMPLATE);
    jinja_begin_object(variables, "function");
    jinja_put_text(variables, "name", slice_of_buffer(&call->name), ORIGIN_AUTHOR);
    jinja_put_json(variables, "arguments", call->arguments, ORIGIN_AUTHOR);
    jinja_end(variables);
    jinja_end(variables);
}

static void put_message(JinjaVariables *variables, const FittedMessage *message) {
    static const Message NO_SOURCE;
    const Message *source = message->source && message->source->role == message->role ? message->source : &NO_SOURCE;
    jinja_begin_object(variables, NULL);
    // Some templates spell a control token from the role: '<|' + role + '|>'.
    jinja_put_text(variables, "role", slice_of(role_name(message->role)),
                   message->is_system_in_disguise ? ORIGIN_DISGUISE : ORIGIN_TEMPLATE);
    jinja_put_mixed(variables, "content", &message->content);
    if (message->has_reasoning)
        put_optional(variables, "reasoning_content", &source->reasoning, ORIGIN_AUTHOR);
    put_optional(variables, "name", &source->name, ORIGIN_USER);
    put_optional(variables, "tool_call_id", &source->call_id, ORIGIN_USER);
    if (message->call_count) {
        jinja_begin_list(variables, "tool_calls");
        for (size_t i = 0; i < message->call_count; i++)
            put_call(variables, &message->calls[i]);
        jinja_end(variables);
    }
    jinja_end(variables);
}

static void put_tools(JinjaVariables *variables, const Toolset *tools) {
    jinja_begin_list(variables, "tools");
    for (size_t i = 0; i < tools->count; i++)
        if (!tools->items[i].is_deferred)
            jinja_put_json(variables, NULL, tools->items[i].definition, ORIGIN_USER);
    jinja_end(variables);
}

static void put_arguments(JinjaVariables *variables, json_object *arguments, const TemplateTraits *traits) {
    json_object_object_foreach (arguments, key, value) {
        if (strcmp(key, "reasoning_effort") != 0 || !json_object_is_type(value, json_type_string)) {
            jinja_put_json(variables, key, value, ORIGIN_USER);
            continue;
        }
        const char *effort = template_traits_effort(traits, json_object_get_string(value));
        if (effort)
            jinja_put_text(variables, key, slice_of(effort), ORIGIN_USER);
    }
}

static void put_token(JinjaVariables *variables, const char *key, const Tokenizer *tokenizer, int32_t token) {
    if (token != NO_TOKEN)
        jinja_put_text(variables, key, tokenizer_bytes(tokenizer, token), ORIGIN_TEMPLATE);
}

// The request's arguments go first, so that they cannot replace heron's own variables.
void template_variables_put(JinjaVariables *variables, const Conversation *conversation, const Fitted *fitted,
                            const TemplateTraits *traits, const Tokenizer *tokenizer) {
    jinja_put_json(variables, "documents", NULL, ORIGIN_TEMPLATE);
    if (conversation->template_arguments)
        put_arguments(variables, conversation->template_arguments, traits);
    if (conversation_forbids_reasoning(conversation))
        jinja_put_bool(variables, "enable_thinking", false);
    jinja_begin_list(variables, "messages");
    for (size_t i = 0; i < fitted->count; i++)
        put_message(variables, &fitted->messages[i]);
    jinja_end(variables);
    if (fitted->lists_tools)
        put_tools(variables, &conversation->tools);
    else
        jinja_put_json(variables, "tools", NULL, ORIGIN_USER);
    jinja_put_bool(variables, "add_generation_prompt", !conversation->is_closed);
    put_token(variables, "bos_token", tokenizer, tokenizer_bos(tokenizer));
    put_token(variables, "eos_token", tokenizer, tokenizer_eos(tokenizer));
}
