// Reads the messages and tools of an OpenAI chat request.
#include "base/sizes.h"
#include "server/apis/openai/openai.h"
#include "server/core/content.h"
#include "server/core/generation.h"
#include "server/core/tools.h"
#include "server/core/unsupported.h"

static const Unsupported OTHERS_SYSTEM_TEXT[] = {{"system", NULL}, {"instructions", NULL}, {0}};

// A tool and a call share a shape: {"type": "function", "function": {"name": ...}}, or the same with "custom".
static bool read_call(Query *query, Field field, Message *message, ApiError *error) {
    const bool is_custom = field_is(field_member(&field, "type"), "custom");
    const Field nested = field_member(&field, is_custom ? "custom" : "function"), inner = nested.value ? nested : field;
    const CallFields fields = {.id = field_member(&field, "id"),
                               .name = field_member(&inner, "name"),
                               .arguments = field_member(&inner, is_custom ? "input" : "arguments"),
                               .is_raw = is_custom};
    return !field.value ||
           (field_allow(field, json_type_object, error) && content_add_call(query, message, fields, error));
}

static bool read_assistant(Query *query, const Field *field, Message *message, ApiError *error) {
    const Field calls = field_member(field, "tool_calls"), old_call = field_member(field, "function_call");
    if (!json_length(calls.value) && !read_call(query, old_call, message, error))
        return false;
    static const char *const NAMES[] = {"reasoning_content", "reasoning"}; // some clients send the same text under both
    for (size_t i = 0; i < COUNT_OF(NAMES) && !message->reasoning.length; i++)
        if (!field_append_text(field_member(field, NAMES[i]), &message->reasoning, error))
            return false;
    if (!field_append_text(field_member(field, "refusal"), &message->content, error) ||
        !field_allow(calls, json_type_array, error))
        return false;
    for (size_t i = 0; i < json_length(calls.value); i++)
        if (!read_call(query, field_item(&calls, i), message, error))
            return false;
    return true;
}

// Some clients keep past reasoning among the parts.
static bool read_content(Query *query, Field content, Message *message, ApiError *error) {
    if (message->role == ROLE_TOOL)
        return content_read_result(query, content, "", &message->content, error);
    for (size_t i = 0; i < json_length(content.value); i++) {
        const Field part = field_item(&content, i);
        if (!(field_is(field_member(&part, "type"), "thinking")
                  ? content_read(query, field_member(&part, "thinking"), "", &message->reasoning, error)
                  : content_read_part(query, part, "", &message->content, error)))
            return false;
    }
    return json_length(content.value) || content_read(query, content, "", &message->content, error);
}

static bool read_message(Field field, Query *query, ApiError *error) {
    Role role;
    if (!field_require(field, json_type_object, error) ||
        !content_read_role(field_member(&field, "role"), &role, error))
        return false;
    Message *message = content_add_message(query, role, field, error);
    if (!message || !read_content(query, field_member(&field, "content"), message, error) ||
        !content_read_label(field_member(&field, "name"), &message->name, error))
        return false;
    const Field images = field_member(&field, "images"); // Ollama's
    if (json_length(images.value))
        content_omit_image(query, field_item(&images, 0), &message->content);
    if (role == ROLE_TOOL)
        return content_read_label(field_member(&field, "tool_call_id"), &message->call_id, error);
    return role != ROLE_ASSISTANT || read_assistant(query, &field, message, error);
}

static bool read_tool(Field tool, Query *query, ApiError *error) {
    const Field type = field_member(&tool, "type");
    const bool is_custom = field_is(type, "custom");
    const Field inner = field_member(&tool, is_custom ? "custom" : "function");
    if (!field_require(tool, json_type_object, error))
        return false;
    if (!type.value || is_custom || field_is(type, "function"))
        return tools_declare(query, &inner,
                             (ToolLayout){is_custom ? TOOL_CUSTOM : TOOL_FUNCTION, .schema_key = "parameters"}, error);
    tools_drop_hosted(query, tool);
    return true;
}

static bool read_ending(const Field *body, Query *query, ApiError *error) {
    Conversation *conversation = &query->conversation;
    const Message *last = &conversation->messages[conversation->count - 1];
    const Field continues = field_member(body, "continue_final_message");
    const bool can_continue = last->role == ROLE_ASSISTANT && !last->call_count;
    if (!field_read_negated(field_member(body, "add_generation_prompt"), true, &conversation->is_closed, error))
        return false;
    conversation->is_unfinished = query->continues_messages && can_continue && !conversation->is_closed;
    if (!field_read_bool(continues, &conversation->is_unfinished, error))
        return false;
    conversation->is_closed &= !conversation->is_unfinished;
    return !conversation->is_unfinished || can_continue ||
           REFUSE(continues, error, ERROR_INVALID, "needs the last message to be the assistant's, with no calls");
}

bool openai_read_conversation(const Field *body, Query *query, ApiError *error) {
    const Field messages = field_member(body, "messages"), tools = field_member(body, "tools");
    return field_require(messages, json_type_array, error) && unsupported_check(body, OTHERS_SYSTEM_TEXT, error) &&
           body_weigh_tools(&query->load, tools.value, error) && query_read_each(query, tools, read_tool, error) &&
           query_read_each(query, messages, read_message, error) && query_check_messages(query, messages, error) &&
           read_ending(body, query, error) && content_check_seen(query, error) &&
           tools_read_choice(body, query, error) && reasoning_read(body, query, error);
}
