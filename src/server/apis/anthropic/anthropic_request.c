// Reads a Messages request. A user's message there also holds the results of tools.
#include "server/apis/anthropic/anthropic.h"
#include "server/core/content.h"
#include "server/core/generation.h"
#include "server/core/tools.h"
#include "server/core/unsupported.h"

#define GAP "\n\n"

static bool read_tool(Field tool, Query *query, ApiError *error) {
    const Field type = field_member(&tool, "type");
    if (!type.value || field_is(type, "custom"))
        return tools_declare(query, &tool, (ToolLayout){TOOL_FUNCTION, .schema_key = "input_schema"}, error);
    tools_drop_hosted(query, tool);
    return true;
}

// Each block is a message, so that one can be left out later with no trace.
static bool read_system(Field system, Query *query, ApiError *error) {
    const bool is_list = json_object_is_type(system.value, json_type_array);
    for (size_t i = 0; i < (is_list ? json_length(system.value) : system.value != NULL); i++) {
        Message *message = content_add_message(query, ROLE_SYSTEM, system, error);
        if (!message || !(is_list ? content_read_part(query, field_item(&system, i), GAP, &message->content, error)
                                  : content_read(query, system, GAP, &message->content, error)))
            return false;
    }
    return true;
}

static bool read_assistant_block(Query *query, Field block, Message *message, ApiError *error) {
    const Field type = field_member(&block, "type");
    if (field_is(type, "thinking"))
        return content_read(query, field_member(&block, "thinking"), GAP, &message->reasoning, error);
    if (field_is(type, "tool_use"))
        return content_add_call(query, message,
                                (CallFields){.id = field_member(&block, "id"),
                                             .name = field_member(&block, "name"),
                                             .arguments = field_member(&block, "input")},
                                error);
    if (field_is(type, "text") || !type.value)
        return content_read_part(query, block, GAP, &message->content, error);
    if (field_is(type, "compaction") || field_is(type, "mcp_tool_result"))
        return content_read(query, field_member(&block, "content"), GAP, &message->content, error);
    query_note_dropped(query, block); // redacted thinking, or the work of a hosted tool
    return true;
}

static bool read_assistant(Query *query, Field source, Field content, ApiError *error) {
    Message *message = content_assistant(query, source, error);
    if (!message || !json_length(content.value))
        return message && content_read(query, content, GAP, &message->content, error);
    for (size_t i = 0; i < json_length(content.value); i++)
        if (!read_assistant_block(query, field_item(&content, i), message, error))
            return false;
    return true;
}

static bool is_result(Field block) {
    return field_is(field_member(&block, "type"), "tool_result");
}

static bool read_result(Query *query, Field source, Field block, ApiError *error) {
    Message *message = content_add_message(query, ROLE_TOOL, source, error);
    bool is_error = false;
    if (!message || !field_read_bool(field_member(&block, "is_error"), &is_error, error))
        return false;
    buffer_append_string(&message->content, is_error ? "The call failed." : "");
    return content_read_label(field_member(&block, "tool_use_id"), &message->call_id, error) &&
           content_read_result(query, field_member(&block, "content"), GAP, &message->content, error);
}

// The results go first, wherever they stand.
static bool read_remark(Query *query, Role role, Field source, Field content, ApiError *error) {
    const size_t count = json_length(content.value);
    size_t results = 0;
    for (size_t i = 0; i < count; i++) {
        const Field block = field_item(&content, i);
        results += is_result(block);
        if (is_result(block) && !read_result(query, source, block, error))
            return false;
    }
    if (count && results == count)
        return true;
    Message *message = content_add_message(query, role, source, error);
    if (!message || !results)
        return message && content_read(query, content, GAP, &message->content, error);
    message->is_aside = role == ROLE_USER;
    for (size_t i = 0; i < count; i++) {
        const Field block = field_item(&content, i);
        if (!is_result(block) && !content_read_part(query, block, GAP, &message->content, error))
            return false;
    }
    return true;
}

static bool read_message(Field source, Query *query, ApiError *error) {
    const Field content = field_member(&source, "content");
    Role role;
    return field_require(source, json_type_object, error) &&
           content_read_role(field_member(&source, "role"), &role, error) &&
           (role == ROLE_ASSISTANT ? read_assistant(query, source, content, error)
                                   : read_remark(query, role, source, content, error));
}

static bool read_conversation(const Field *body, Query *query, ApiError *error) {
    Conversation *conversation = &query->conversation;
    const Field messages = field_member(body, "messages"), tools = field_member(body, "tools");
    if (!field_require(messages, json_type_array, error) || !body_weigh_tools(&query->load, tools.value, error) ||
        !query_read_each(query, tools, read_tool, error) || !read_system(field_member(body, "system"), query, error) ||
        !query_read_each(query, messages, read_message, error) || !query_check_messages(query, messages, error))
        return false;
    const Message *last = &conversation->messages[conversation->count - 1];
    conversation->is_unfinished = last->role == ROLE_ASSISTANT && !last->call_count;
    return content_check_seen(query, error) && tools_read_choice(body, query, error);
}

// With no `thinking`, Anthropic's models do not reason.
bool anthropic_read(const Field *body, Query *query, ApiError *error) {
    return unsupported_check(body, (const Unsupported[]){{"instructions", NULL}, {0}}, error) &&
           read_conversation(body, query, error) &&
           (field_member(body, "thinking").value || query->dialect->leaves_thinking_to_template ||
            reasoning_switch(query, false, error)) &&
           reasoning_read(body, query, error) && generation_refuse_openai_only(body, error) &&
           generation_read(body, query, error);
}
