#include "chat/conversation.h"

#include <stdlib.h>

Message *conversation_add(Conversation *conversation, Role role) {
    if (!ARRAY_RESERVE(conversation->messages, conversation->capacity, conversation->count + 1))
        return NULL;
    Message *message = &conversation->messages[conversation->count++];
    *message = (Message){.role = role};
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
    json_object_put(conversation->tools);
    json_object_put(conversation->template_arguments);
    *conversation = (Conversation){0};
}

const char *role_name(Role role) {
    static const char *const NAMES[] = {"system", "user", "assistant", "tool"};
    return NAMES[role];
}
