#include "chat/conversation.h"

#include <stdlib.h>

Message *conversation_add(Conversation *conversation, Role role) {
    if (!ARRAY_RESERVE(conversation->messages, conversation->capacity, conversation->count + 1))
        return NULL;
    Message *message = &conversation->messages[conversation->count++];
    *message = (Message){.role = role, .place = -1};
    return message;
}

ToolCall *message_add_call(Message *message) {
    if (!ARRAY_RESERVE(message->calls, message->call_capacity, message->call_count + 1))
        return NULL;
    ToolCall *call = &message->calls[message->call_count++];
    *call = (ToolCall){0};
    return call;
}

static void message_free(Message *message) {
    for (size_t i = 0; i < message->call_count; i++) {
        buffer_free(&message->calls[i].id);
        buffer_free(&message->calls[i].name);
        json_object_put(message->calls[i].arguments);
    }
    free(message->calls);
    buffer_free(&message->content);
    buffer_free(&message->reasoning);
    buffer_free(&message->call_id);
    buffer_free(&message->name);
}

void conversation_truncate(Conversation *conversation, size_t count) {
    while (conversation->count > count)
        message_free(&conversation->messages[--conversation->count]);
}

void conversation_free(Conversation *conversation) {
    conversation_truncate(conversation, 0);
    free(conversation->messages);
    toolset_free(&conversation->tools);
    json_object_put(conversation->template_arguments);
    *conversation = (Conversation){0};
}

static bool says_no_think(const Message *message) {
    return slice_ends_with(slice_trim(slice_of_buffer(&message->content)), "/no_think");
}

bool conversation_forbids_reasoning(const Conversation *conversation) {
    json_object *arguments = conversation->template_arguments, *thinking = json_member(arguments, "enable_thinking");
    if (thinking)
        return !json_object_get_boolean(thinking);
    const Message *messages = conversation->messages;
    size_t opening = 0, question = conversation->count;
    while (opening < conversation->count && messages[opening].role == ROLE_SYSTEM)
        opening++;
    while (question && (messages[question - 1].role != ROLE_USER || messages[question - 1].is_aside))
        question--;
    return slice_equals(json_slice(json_member(arguments, "reasoning_effort")), "none") ||
           (opening && says_no_think(&messages[opening - 1])) || (question && says_no_think(&messages[question - 1]));
}

json_object *call_arguments_parse(Slice text) {
    if (!slice_trim(text).length)
        return json_object_new_object();
    json_object *arguments;
    Error err = {0};
    if (json_parse(text.data, text.length, &arguments, &err) && json_object_is_type(arguments, json_type_object))
        return arguments;
    json_object_put(arguments);
    arguments = NULL;
    if (err.code != ERROR_MEMORY &&
        json_set(&arguments, UNPARSED_ARGUMENTS, json_object_new_string_len(text.data, (int)text.length)))
        return arguments;
    json_object_put(arguments);
    return NULL;
}

const char *role_name(Role role) {
    static const char *const NAMES[] = {"system", "user", "assistant", "tool"};
    return NAMES[role];
}
