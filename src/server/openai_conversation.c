// Reads the messages, tools and template arguments of an OpenAI chat request.
#include <string.h>

#include "base/sizes.h"
#include "server/openai.h"
#include "server/unsupported.h"

static const Unsupported CONTINUING[] = {{"continue_final_message", "false"}, {0}};

static bool is_text(Field field, const char *text) {
    return slice_equals(json_slice(field.value), text);
}

static bool read_role(Field field, Role *role, Refusal *refusal) {
    static const struct {
        const char *name;
        Role role;
    } ROLES[] = {{"system", ROLE_SYSTEM},
                 {"developer", ROLE_SYSTEM},
                 {"user", ROLE_USER},
                 {"assistant", ROLE_ASSISTANT},
                 {"tool", ROLE_TOOL}};
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (is_text(field, ROLES[i].name)) {
            *role = ROLES[i].role;
            return true;
        }
    return REFUSE(field, refusal, ERROR_INVALID, "must be system, developer, user, assistant or tool");
}

static bool read_part(Field part, Buffer *content, Refusal *refusal) {
    const Field type = field_member(&part, "type");
    if (!field_require(part, json_type_object, refusal) || !field_require(type, json_type_string, refusal))
        return false;
    if (!is_text(type, "text") && !is_text(type, "refusal"))
        return REFUSE(part, refusal, ERROR_UNSUPPORTED, "has the type '%.40s', but heron reads only text",
                      json_slice(type.value).data);
    const Field text = field_member(&part, json_slice(type.value).data); // a part keeps its text under its type's name
    return field_require(text, json_type_string, refusal) && field_append_text(text, content, refusal);
}

static bool read_content(Field field, Buffer *content, Refusal *refusal) {
    if (!field.value || json_object_is_type(field.value, json_type_string))
        return field_append_text(field, content, refusal);
    if (!json_object_is_type(field.value, json_type_array))
        return REFUSE(field, refusal, ERROR_INVALID, "must be a string, an array of text parts or null");
    for (size_t i = 0; i < json_length(field.value); i++)
        if (!read_part(field_item(&field, i), content, refusal))
            return false;
    return true;
}

// Templates expect an object, and would quote the wire's string a second time.
static bool read_arguments(Field field, json_object **arguments, Refusal *refusal) {
    const Slice text = json_slice(field.value);
    Error cause;
    if (!json_object_is_type(field.value, json_type_string))
        *arguments = json_object_get(field.value);
    else if (strspn(text.data, " \t\r\n") < text.length && !json_parse(text.data, text.length, arguments, &cause))
        return REFUSE(field, refusal, cause.code, "cannot be parsed: %.200s", cause.message);
    if (!*arguments)
        *arguments = json_object_new_object();
    if (!*arguments)
        return FAIL_MEMORY(&refusal->error);
    return json_object_is_type(*arguments, json_type_object) ||
           REFUSE(field, refusal, ERROR_INVALID, "must hold a JSON object");
}

// A tool and a call share this shape: {"type": "function", "function": {"name": ...}}.
static bool check_function(const Field *holder, Refusal *refusal) {
    const Field type = field_member(holder, "type"), function = field_member(holder, "function");
    if (!field_require(*holder, json_type_object, refusal))
        return false;
    if (type.value && !is_text(type, "function"))
        return REFUSE(type, refusal, ERROR_UNSUPPORTED, "must be 'function'");
    return field_require(function, json_type_object, refusal) &&
           field_require(field_member(&function, "name"), json_type_string, refusal);
}

static bool read_call(Field field, Message *message, Refusal *refusal) {
    const Field function = field_member(&field, "function");
    ToolCall *call = message_add_call(message);
    if (!call)
        return FAIL_MEMORY(&refusal->error);
    return check_function(&field, refusal) && field_append_text(field_member(&field, "id"), &call->id, refusal) &&
           field_append_text(field_member(&function, "name"), &call->name, refusal) &&
           read_arguments(field_member(&function, "arguments"), &call->arguments, refusal);
}

static bool read_assistant(const Field *field, Message *message, Refusal *refusal) {
    const Field calls = field_member(field, "tool_calls"), old_call = field_member(field, "function_call");
    if (old_call.value)
        return REFUSE(old_call, refusal, ERROR_UNSUPPORTED, "is not supported; use tool_calls");
    if (!field_append_text(field_member(field, "reasoning_content"), &message->reasoning, refusal))
        return false;
    if (!message->reasoning.length && // some clients send the same text under both names
        !field_append_text(field_member(field, "reasoning"), &message->reasoning, refusal))
        return false;
    if (!field_allow(calls, json_type_array, refusal))
        return false;
    for (size_t i = 0; i < json_length(calls.value); i++)
        if (!read_call(field_item(&calls, i), message, refusal))
            return false;
    return true;
}

static bool read_message(Field field, Conversation *conversation, Refusal *refusal) {
    Role role;
    if (!field_require(field, json_type_object, refusal) || !read_role(field_member(&field, "role"), &role, refusal))
        return false;
    Message *message = conversation_add(conversation, role);
    if (!message)
        return FAIL_MEMORY(&refusal->error);
    if (!read_content(field_member(&field, "content"), &message->content, refusal) ||
        !field_append_text(field_member(&field, "name"), &message->name, refusal))
        return false;
    if (role == ROLE_TOOL)
        return field_append_text(field_member(&field, "tool_call_id"), &message->call_id, refusal);
    return role != ROLE_ASSISTANT || read_assistant(&field, message, refusal);
}

static bool read_messages(Field messages, Conversation *conversation, Refusal *refusal) {
    if (!field_require(messages, json_type_array, refusal))
        return false;
    for (size_t i = 0; i < json_length(messages.value); i++)
        if (!read_message(field_item(&messages, i), conversation, refusal))
            return false;
    return conversation->count || REFUSE(messages, refusal, ERROR_INVALID, "must hold at least one message");
}

static bool read_tools(const Field *body, Conversation *conversation, Refusal *refusal) {
    const Field tools = field_member(body, "tools"), choice = field_member(body, "tool_choice");
    if (!field_allow(tools, json_type_array, refusal))
        return false;
    for (size_t i = 0; i < json_length(tools.value); i++) {
        const Field tool = field_item(&tools, i);
        if (!check_function(&tool, refusal))
            return false;
    }
    if (choice.value && !is_text(choice, "auto") && !is_text(choice, "none"))
        return REFUSE(choice, refusal, ERROR_UNSUPPORTED, "must be 'auto' or 'none': heron cannot force a call");
    if (json_length(tools.value) && !is_text(choice, "none"))
        conversation->tools = json_object_get(tools.value);
    return true;
}

// Takes over `value`, which is NULL if it could not be made.
static bool set_template_argument(json_object **arguments, const char *key, json_object *value, Refusal *refusal) {
    if (!*arguments)
        *arguments = json_object_new_object();
    if (*arguments && value && json_object_object_add(*arguments, key, value) == 0)
        return true;
    json_object_put(value);
    return FAIL_MEMORY(&refusal->error);
}

// Lays the request's arguments over the server's, which `arguments` already holds.
static bool read_template_arguments(Field field, json_object **arguments, Refusal *refusal) {
    if (!field.value)
        return true;
    // Templates compare enable_thinking with false, so the string "false" would quietly leave thinking on.
    if (!field_allow(field, json_type_object, refusal) ||
        !field_allow(field_member(&field, "enable_thinking"), json_type_boolean, refusal))
        return false;
    json_object_object_foreach (field.value, key, value) {
        if (value && !set_template_argument(arguments, key, json_object_get(value), refusal))
            return false;
    }
    return true;
}

static bool read_effort(Field field, json_object **arguments, Refusal *refusal) {
    if (!field_allow(field, json_type_string, refusal))
        return false;
    if (is_text(field, "none"))
        return set_template_argument(arguments, "enable_thinking", json_object_new_boolean(false), refusal);
    return !json_slice(field.value).length ||
           set_template_argument(arguments, field.key, json_object_get(field.value), refusal);
}

// llama-server would go on with such a message, where heron would start another.
static bool check_last_speaker(Field messages, const Conversation *conversation, Refusal *refusal) {
    const size_t last = conversation->count - 1;
    return conversation->is_closed || conversation->messages[last].role != ROLE_ASSISTANT ||
           REFUSE(field_item(&messages, last), refusal, ERROR_UNSUPPORTED,
                  "is the assistant's and comes last, but heron cannot continue a message");
}

bool openai_read_conversation(const Field *body, Query *query, Refusal *refusal) {
    Conversation *conversation = &query->conversation;
    json_object **arguments = &conversation->template_arguments;
    const Field messages = field_member(body, "messages");
    return read_messages(messages, conversation, refusal) && unsupported_check(body, CONTINUING, refusal) &&
           field_read_negated(field_member(body, "add_generation_prompt"), true, &conversation->is_closed, refusal) &&
           (query->dialect != DIALECT_LLAMA_SERVER || check_last_speaker(messages, conversation, refusal)) &&
           read_tools(body, conversation, refusal) &&
           (query->dialect == DIALECT_HERON ||
            read_effort(field_member(body, "reasoning_effort"), arguments, refusal)) &&
           read_template_arguments(field_member(body, "chat_template_kwargs"), arguments, refusal);
}
