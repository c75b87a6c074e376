// A conversation as every front end hands it over: wire formats and the terminal translate to this one type.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } Role;

typedef struct {
    Buffer id, name;
    json_object *arguments; // parsed
} ToolCall;

// All text is valid UTF-8.
typedef struct {
    Role role;
    Buffer content;
    Buffer reasoning; // assistant only
    ToolCall *calls;  // assistant only
    size_t call_count, call_capacity;
    Buffer call_id; // tool only: the call that it answers
    Buffer name;    // optional
} Message;

// Owns everything in it. A zeroed Conversation is empty and ready.
typedef struct {
    Message *messages;
    size_t count, capacity;
    json_object *tools;              // an array in OpenAI's shape, or NULL
    json_object *template_arguments; // an object of further template variables such as enable_thinking, or NULL
    bool is_closed; // the assistant's next turn is not opened, so it can be shown or counted but not answered
} Conversation;

// Both append an empty element and return it, valid until the next; NULL when out of memory.
Message *conversation_add(Conversation *conversation, Role role);
ToolCall *message_add_call(Message *message);

// Keeps the first `count` messages.
void conversation_truncate(Conversation *conversation, size_t count);
void conversation_free(Conversation *conversation);

// "system", "user", "assistant" or "tool".
const char *role_name(Role role);
